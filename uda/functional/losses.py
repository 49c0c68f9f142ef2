"""Losses on logits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.precision import at_least_float32, with_float64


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


def certainty(logits: Tensor) -> Tensor:
    """1 + e^(−H(p)), scaled to a mean of 1: [b, K] → [b]."""
    weights = 1 + (-entropy(logits)).exp()
    return weights / weights.mean()


@at_least_float32
def class_confusion(logits: Tensor) -> Tensor:
    """The mean off-diagonal share of each row of C = Pᵀ·diag(certainty)·P: [b, K] → []."""
    probabilities = logits.softmax(dim=1)
    correlation = probabilities.T @ (certainty(logits.detach())[:, None] * probabilities)
    shares = F.normalize(correlation, p=1, dim=1)
    return (shares.sum() - shares.trace()) / len(shares)


@at_least_float32
def nuclear_norm_loss(logits: Tensor) -> Tensor:
    """−Σ σᵢ(P)/b, which is low for sure and varied probabilities P: [b, K] → []."""
    # A diverged run is then reported by its loss, and not by a failure of the solver.
    probabilities = with_float64(logits.softmax(dim=1)).double().nan_to_num(0)
    loss = -torch.linalg.svdvals(probabilities).sum() / len(logits)
    return loss.to(logits.dtype).to(logits.device)
