"""Carry the source's classes over to the target, with no gradient step."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.structure import class_sums

MIN_VARIANCE = 1e-9  # As a share of the mean. Below it lies only rounding error.
TEMPERATURE = 0.05
PRIOR_IMAGES = 10
ANSWER_WEIGHT = 5


class Problem(NamedTuple):
    """Features of the source [m, d], the target [n, d] and labelled target images [a, d].

    `labels` [m] and `answers` [a] are their classes, and `groups` [m] numbers the sources.
    """

    source: Tensor
    labels: Tensor
    groups: Tensor
    target: Tensor
    answered: Tensor
    answers: Tensor
    classes: int

    @classmethod
    def plain(cls, source: Tensor, labels: Tensor, target: Tensor, classes: int) -> "Problem":
        return cls(source, labels, 0 * labels, target, target[:0], labels[:0], classes)

    @property
    def known(self) -> tuple[Tensor, Tensor]:
        """All labelled rows, and their classes."""
        return torch.cat([self.source, self.answered]), torch.cat([self.labels, self.answers])

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Problem":
        """The same problem on other features, which `function` makes from all rows at once."""
        parts = self.source, self.target, self.answered
        source, target, answered = function(torch.cat(parts)).split(list(map(len, parts)))
        return self._replace(source=source, target=target, answered=answered)


class Clusters(NamedTuple):
    """A problem on whitened unit rows with the shift taken out, and cosines [n, K] to centres."""

    problem: Problem
    cosines: Tensor


def reduced(problem: Problem, components: int) -> Problem:
    """On the principal components of the unit features."""

    def project(rows: Tensor) -> Tensor:
        centred = (unit := F.normalize(rows.float())) - unit.mean(dim=0)
        axes = torch.linalg.eigh(_scatter(centred).double()).eigenvectors
        return centred @ axes[:, -components:].float()

    return problem.mapped(project)


def cluster(
    problem: Problem, rounds: int = 10, shrinkage: float = 0.5, ignored: Tensor | None = None
) -> Clusters:
    """Soft K-means on the target, from source class means μ and a shift δ that starts at zero.

        c_k = (Σ_i P_ik t_i + n₀ (μ_k + δ)) / (Σ_i P_ik + n₀)
        P_ik = softmax_k cos(W (t_i − o), W (c_k − o)) / τ,   o = mean μ + δ
        δ = mean_i (t_i − Σ_k P_ik μ_k)

    W whitens the scatter within classes, pooled over both domains. Since δ compares each image
    with its own class, a target that lacks classes is not taken for a shifted one. Each source has
    its own μ and δ. A labelled target row is pinned to its class, and counts as several.
    Target rows in the mask `ignored` are placed like the rest, but move nothing.
    """
    source, labels, groups, target, answered, answers, classes = problem
    cells, sources = groups * classes + labels, int(groups.max()) + 1
    sums, counts = class_sums(source, cells, sources * classes)
    means = sums / counts.clamp(min=1).view(-1, 1)
    source_scatter = _scatter(source - means[cells])
    means, has = means.view(sources, classes, -1), (counts > 0).float().view(sources, classes)
    share, in_source = (has / has.sum(dim=0).clamp(min=1))[..., None], has.any(dim=0)
    pinned = ANSWER_WEIGHT * F.one_hot(answers, classes).float()
    absent = ~(in_source | pinned.any(dim=0))
    prior_images = PRIOR_IMAGES * in_source.view(-1, 1)
    rows, probabilities = torch.cat([target, answered]), target.new_zeros(len(target), classes)
    counted = 1.0 if ignored is None else ~ignored.view(-1, 1)

    def shifts_for(weights: Tensor) -> Tensor:
        own = weights * has[:, None]
        moved = own.sum(dim=2) @ rows - (own.sum(dim=1)[..., None] * means).sum(dim=1)
        return moved / own.sum(dim=(1, 2)).clamp(min=1).view(-1, 1)

    weights = torch.cat([probabilities, pinned])
    shifts = shifts_for(weights)
    for done in range(rounds):
        priors = (share * (means + shifts[:, None])).sum(dim=0)
        sizes = (weights.sum(dim=0).view(-1, 1) + prior_images).clamp(min=1)
        centres = (weights.T @ rows + prior_images * priors) / sizes
        within = counted * (target - probabilities @ centres)
        scatter = source_scatter + (_scatter(within) if done else 0)
        whiten, origin = _whitening(scatter, shrinkage), priors[in_source].mean(dim=0)
        unit, columns = (F.normalize((x - origin) @ whiten) for x in (rows, centres))
        cosines = (unit[: len(target)] @ columns.T).masked_fill(absent, -1)
        probabilities = counted * (cosines / TEMPERATURE).softmax(dim=1)
        shifts = shifts_for(weights := torch.cat([probabilities, pinned]))
    origin = (share * (means + shifts[:, None])).sum(dim=0)[in_source].mean(dim=0)
    known = F.normalize((source + shifts[groups] - origin) @ whiten)
    target, answered = unit.split([len(target), len(answered)])
    return Clusters(problem._replace(source=known, target=target, answered=answered), cosines)


def _scatter(rows: Tensor) -> Tensor:
    return rows.T @ rows


def _whitening(scatter: Tensor, shrinkage: float) -> Tensor:
    """((1 − s) Σ + s·mean variance·I)^(−1/2), up to a rotation and a scale."""
    variances, axes = torch.linalg.eigh(scatter.double())
    relative = variances.clamp(min=0) / variances.mean().clamp(min=1e-30)
    shrunk = (1 - shrinkage) * relative + shrinkage
    return (axes * shrunk.clamp(min=MIN_VARIANCE).rsqrt()).float()
