"""Whether the lengths of a feature file's rows matter, to a learner that compares directions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.structure import class_sums


def lift_for(source: Tensor, labels: Tensor) -> float | None:
    """A constant c for which (x, c) points in a direction that tells x's length too, or None.

    c is the median length of the `source` [m, d]. Lengths often shift with the domain, so it is
    given only where it halves the errors on `labels` [m], by over two deviations of chance.
    """
    lift = float(source.norm(dim=1).median())
    before, after = _errors(source, labels), _errors(F.pad(source, (0, 1), value=lift), labels)
    is_clear = (before.sum() - after.sum()) > 2 * (before ^ after).sum().sqrt()
    return lift if is_clear and 2 * after.sum() <= before.sum() else None


def _errors(rows: Tensor, labels: Tensor) -> Tensor:
    """Which of the unit rows [m] lie nearer to another class's mean than to the rest of theirs."""
    unit, own = F.normalize(rows), labels[:, None]
    sums, counts = class_sums(unit, labels, int(labels.max()) + 1)
    distances = torch.cdist(unit.double(), (sums / counts[:, None]).double())
    # Leaving a row out of a mean of n moves that mean n / (n − 1) times as far from it.
    distances.scatter_(1, own, distances.gather(1, own) * (counts / (counts - 1))[own])
    return distances.nan_to_num(torch.inf).argmin(dim=1) != labels
