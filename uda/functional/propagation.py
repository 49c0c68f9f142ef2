"""Carry the source's classes over to the target, with no gradient step."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.structure import class_sums

TEMPERATURE = 0.05
PRIOR_IMAGES = 5


def propagate_classes(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    classes: int,
    *,
    rounds: int = 10,
    components: int = 256,
    shrinkage: float = 0.5,
) -> Tensor:
    """Features [m, d] with labels [m], and target features [n, d] → their probabilities P [n, K].

    With source class means μ, and a shift δ that starts as the difference of the domains' means,
    each round takes

        c_k = (Σ_i P_ik t_i + n₀ (μ_k + δ)) / (Σ_i P_ik + n₀)
        P_ik = softmax_k cos(W (t_i − o), W (c_k − o)) / τ,   o = mean μ + δ
        δ = mean_i (t_i − Σ_k P_ik μ_k)

    where W whitens the scatter within classes, pooled over both domains. Since δ compares each
    image with its own class, a target that lacks classes is not taken for a shifted one.
    """
    both = _principal_components(F.normalize(torch.cat([source, target]).float()), components)
    source, target = both.split([len(source), len(target)])
    sums, counts = class_sums(source, labels, classes)
    means = sums / counts.clamp(min=1).view(-1, 1)
    source_scatter = _scatter(source - means[labels])
    shift = target.mean(dim=0) - source.mean(dim=0)
    probabilities = target.new_zeros(len(target), classes)
    for done in range(rounds):
        sizes = probabilities.sum(dim=0).view(-1, 1) + PRIOR_IMAGES
        centres = (probabilities.T @ target + PRIOR_IMAGES * (means + shift)) / sizes
        scatter = source_scatter + (_scatter(target - probabilities @ centres) if done else 0)
        whiten, origin = _whitening(scatter, shrinkage), means.mean(dim=0) + shift
        rows, columns = (F.normalize((x - origin) @ whiten) for x in (target, centres))
        probabilities = (rows @ columns.T / TEMPERATURE).softmax(dim=1)
        shift = (target - probabilities @ means).mean(dim=0)
    return probabilities


def _scatter(rows: Tensor) -> Tensor:
    return rows.T @ rows


def _principal_components(rows: Tensor, count: int) -> Tensor:
    centred = rows - rows.mean(dim=0)
    return centred @ torch.linalg.eigh(_scatter(centred).double()).eigenvectors[:, -count:].float()


def _whitening(scatter: Tensor, shrinkage: float) -> Tensor:
    """((1 − s) Σ + s·mean variance·I)^(−1/2), up to a rotation and a scale."""
    variances, axes = torch.linalg.eigh(scatter.double())
    relative = variances.clamp(min=0) / variances.mean().clamp(min=1e-30)
    return (axes * ((1 - shrinkage) * relative + shrinkage).rsqrt()).float()
