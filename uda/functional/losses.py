"""Losses on logits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.precision import at_least_float32


@at_least_float32
def entropy(logits: Tensor) -> Tensor:
    """−Σₖ p·ln p of each row: [b, K] → [b]."""
    log_probabilities = logits.log_softmax(dim=1)
    return -(log_probabilities.exp() * log_probabilities).sum(dim=1)


@at_least_float32
def robust_loss(logits: Tensor, pseudo_labels: Tensor, weights: Tensor) -> Tensor:
    """Σ w·(1 − p[pseudo-label]) / Σ w, and 0 where Σ w = 0: [b, K], [b], [b] → []."""
    agreement = logits.softmax(dim=1).gather(1, pseudo_labels[:, None]).squeeze(1)
    return (weights * (1 - agreement)).sum() / weights.sum().clamp_min(1e-12)


@at_least_float32
def domain_loss(
    logits: Tensor, source_rows: int, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Mean binary cross-entropy and accuracy of logits [b], whose first rows are the source's."""
    is_source = torch.arange(len(logits), device=logits.device) < source_rows
    loss = F.binary_cross_entropy_with_logits(logits, is_source.to(logits.dtype), weights)
    return loss, ((logits > 0) == is_source).float().mean()
