"""A linear head in closed form, by ridge regression to beliefs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.networks.heads import Head, UnitLength
from uda.recipe.opinions import SHARPNESS, SOURCE_RIDGE
from uda.recipe.propagation import ANSWER_WEIGHT, PRIOR_IMAGES

RIDGE = 0.1
SOURCE_WEIGHT = 0.1
BLOCK = 4096


class Readout(NamedTuple):
    """`weight` [K, d] and `bias` [K], on the saved views' unit features side by side."""

    weight: Tensor
    bias: Tensor

    def logits(self, features: Sequence[Tensor]) -> Tensor:
        """Each saved view's raw features [n, d_v] → [n, K]."""
        blocks = zip(*(rows.split(BLOCK) for rows in features), strict=True)
        return torch.cat([F.linear(unit_features(block), *self) for block in blocks])

    def as_module(self, members: int) -> Head:
        """For the backbone's features, where at unit length each of m members' have 1/√m."""
        linear = nn.Linear(self.weight.shape[1], len(self.bias))
        linear.load_state_dict({"weight": self.weight * members**0.5, "bias": self.bias})
        return Head([UnitLength()], linear).requires_grad_(False)


def unit_features(features: Sequence[Tensor]) -> Tensor:
    return torch.cat([F.normalize(rows.float()) for rows in features], dim=1)


class HeadFitter:
    """Fits the `pool` [p, d] to beliefs. The `source` [m, d] counts for little, except in a class
    that is scarce by the pool's first `opinion` [p, K]: later images may well be of it."""

    def __init__(self, source: Tensor, labels: Tensor, pool: Tensor, opinion: Tensor) -> None:
        classes, gram = opinion.shape[1], _gram(source)
        counts = labels.bincount(minlength=classes)
        cross = torch.zeros(classes, len(gram)).index_add_(0, labels, _with_one(source)).T
        plain = _solve(gram, cross, SOURCE_RIDGE)
        self.source_only = Readout(SHARPNESS * plain.weight, SHARPNESS * plain.bias)
        lacking = PRIOR_IMAGES - opinion.argmax(dim=1).bincount(minlength=classes)
        weights = (lacking / counts.clamp(min=1)).clamp(SOURCE_WEIGHT, 1)
        self.pool, self.cross = pool, weights * cross
        self.gram = _gram(pool) + _gram(source, weights[labels, None])

    def fit(self, beliefs: Tensor, taught: Tensor, answers: Tensor, apart: Tensor) -> Readout:
        """`beliefs` [p, K] are the pool's, and `answers` [a] the classes of `taught` [a, d].

        It is not fitted to the pool's rows that are `apart` [p].
        """
        pool, beliefs = self.pool[~apart], beliefs[~apart]
        # Squared, so that a head too small to follow every belief still keeps the likeliest class.
        cross = self.cross + _with_one(pool).T @ F.normalize(beliefs.square(), p=1)
        cross.index_add_(1, answers, _with_one(taught).T, alpha=ANSWER_WEIGHT)
        gram = self.gram - _gram(self.pool[apart]) + ANSWER_WEIGHT * _gram(taught)
        head = _solve(gram, cross, RIDGE)
        scale = _scale(F.linear(pool, *head), float(beliefs.amax(dim=1).mean()))
        return Readout(scale * head.weight, scale * head.bias)


def _with_one(rows: Tensor) -> Tensor:
    return F.pad(rows, (0, 1), value=1)


def _gram(rows: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    return (rows := _with_one(rows).double()).T @ (weights * rows)


def _solve(gram: Tensor, cross: Tensor, ridge: float) -> Readout:
    """Least squares from Σ x xᵀ and Σ x yᵀ, where x ends in a 1 for a bias that is left free.

    `ridge` is a share of the mean of the scatter's diagonal.
    """
    count, mean, cross = gram[-1, -1], gram[-1, :-1] / gram[-1, -1], cross.double()
    scatter = gram[:-1, :-1] - count * mean.outer(mean)
    scatter.diagonal().add_(ridge * scatter.diagonal().mean() + 1e-6)
    weight = torch.cholesky_solve(
        cross[:-1] - mean.outer(cross[-1]), torch.linalg.cholesky(scatter)
    )
    return Readout(weight.T.float().contiguous(), (cross[-1] / count - mean @ weight).float())


def _scale(votes: Tensor, confidence: float) -> float:
    """The factor by which the softmax of `votes` [p, K] has that mean `confidence`."""
    low, high = 1.0, 1000.0
    for _ in range(10):
        scale = (low * high) ** 0.5
        is_timid = (scale * votes).softmax(dim=1).amax(dim=1).mean() < min(confidence, 0.99)
        low, high = (scale, high) if is_timid else (low, scale)
    return scale
