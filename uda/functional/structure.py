"""Losses on class means. Equation numbers are those of the DRMEA paper."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.precision import at_least_float32


@at_least_float32
def class_sums(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """features [b, d], labels [b] → each class's sum [K, d] and count [K]."""
    # A product, because scattered additions have no fixed order on a GPU.
    members = (torch.arange(classes, device=labels.device)[:, None] == labels).to(features.dtype)
    return members @ features, members.sum(dim=1)


@at_least_float32
def inter_class_loss(features: Tensor, labels: Tensor, anchor_mean: Tensor, classes: int) -> Tensor:
    """Eq. 1, the mean cosine between pairs of (batch class mean − anchor mean).

    features [b, d], labels [b], anchor_mean [d] → []; 0 with fewer than two classes in the batch.
    """
    sums, counts = class_sums(features, labels, classes)
    present = (counts > 0).to(features.dtype)[:, None]
    directions = F.normalize(sums / counts.clamp_min(1)[:, None] - anchor_mean, dim=1) * present
    # Σ over i ≠ j of uᵢ·uⱼ = ‖Σu‖² − Σ‖u‖²
    cosines = directions.sum(dim=0).square().sum() - directions.square().sum()
    return cosines / (present.sum() * (present.sum() - 1)).clamp_min(1)


@at_least_float32
def intra_class_loss(
    features: Tensor, probabilities: Tensor, anchor_class_means: Tensor, top_k: int = 1
) -> Tensor:
    """Eq. 3, −1/(b·k) · Σ over each row's top k classes of p · cos(row, anchor class mean).

    features [b, d], probabilities [b, K], anchor_class_means [K, d] → []
    """
    cosines = F.normalize(features, dim=1) @ F.normalize(anchor_class_means, dim=1).T
    top = probabilities.topk(top_k, dim=1)
    return -(top.values * cosines.gather(1, top.indices)).mean()


@at_least_float32
def moving_centroids(previous: Tensor, features: Tensor, labels: Tensor, share: float) -> Tensor:
    """(1 − share)·previous + share·batch class mean; a class not in the batch keeps its centroid.

    previous [K, d], features [b, d], labels [b] → [K, d]
    """
    sums, counts = class_sums(features, labels, len(previous))
    blended = previous.lerp(sums / counts.clamp_min(1)[:, None], share)
    return torch.where(counts[:, None] > 0, blended, previous)


@at_least_float32
def centroid_loss(source: Tensor, target: Tensor) -> Tensor:
    """MSTN's Σₖ (1 − cos(sourceₖ, targetₖ)), over classes seen in both: [K, d], [K, d] → []."""
    seen = source.ne(0).any(dim=1) & target.ne(0).any(dim=1)
    return ((1 - F.cosine_similarity(source, target, dim=1)) * seen).sum()
