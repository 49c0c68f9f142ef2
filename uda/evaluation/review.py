"""Which target images are most worth labelling."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.schedules import sample_rows

REVIEWED = 100
MAX_CANDIDATES = 3000


def review_order(features: Tensor, doubt: Tensor, is_answered: Tensor) -> list[int]:
    """Rows of [n, d], such that any first part of the list is a good batch.

    Each is the row that most raises Σᵢ doubtᵢ·cos(i, the nearest row that has been asked about).
    So it stands for many doubtful images, and is unlike those before it. Identical rows come once.
    """
    rows, centre = (~is_answered).nonzero().squeeze(1), features.mean(dim=0)
    rows = rows[sample_rows(len(rows), MAX_CANDIDATES)]
    unit = F.normalize((candidates := features[rows]) - centre)
    gains, weights = unit @ unit.T, doubt[rows] + 1e-3
    covered = torch.zeros(len(rows))
    if is_answered.any():
        covered = (unit @ F.normalize(features[is_answered] - centre).T).amax(dim=1).clamp(min=0)
    gains.sub_(covered).clamp_(min=0)
    is_open = torch.ones(len(rows), dtype=torch.bool)
    order: list[int] = []
    while is_open.any() and len(order) < REVIEWED:
        best = int((gains @ weights).where(is_open, -1).argmax())
        order.append(int(rows[best]))
        is_open &= (candidates != candidates[best]).any(dim=1)
        gains.sub_(gains[best].clone()).clamp_(min=0)
    return order
