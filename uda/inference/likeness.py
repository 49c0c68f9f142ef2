"""Whether new images are like those that a model adapted to."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.statistics import Statistics

UNLIKE = 1.5


def strangeness(
    features: Tensor, widths: Sequence[int], statistics: Mapping[str, Statistics]
) -> Tensor | None:
    """Features [b, Σdᵢ] → min_k ‖x − μ_k‖² / tr Σ [b], as a mean over the members' unit rows x.

    μ and Σ are the class means and the scatter about them that the model keeps, so images like its
    own have about 1. None if it keeps none.
    """
    ratios = []
    for number, rows in enumerate(features.split(list(widths), dim=1)):
        own = statistics.get(f"member {number}")
        if not own or not own["counts"].any():
            return None
        means = own["means"][own["counts"] > 0]
        scatter = own["spread"].square().sum() + own["residual"] ** 2 * rows.shape[1]
        count = int(own["counts"].sum())
        scatter *= (count + len(means)) / (count - len(means))  # The means were fitted to those.
        nearest = torch.cdist(F.normalize(rows.cpu()), means).amin(dim=1)
        ratios.append(nearest.square() / scatter.clamp(min=1e-8))
    return torch.stack(ratios).mean(dim=0)
