"""Carry the source's classes over to the target, with no gradient step."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.structure import class_sums

TEMPERATURE = 0.05
PRIOR_IMAGES = 10
LANDMARKS = 2048
SOURCE_RIDGE, TARGET_RIDGE = 0.3, 3.0


def propagate_classes(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    classes: int,
    *,
    rounds: int = 10,
    kernel_rounds: int = 5,
    components: int = 256,
    shrinkage: float = 0.5,
) -> Tensor:
    """Features [m, d] with labels [m], and target features [n, d] → their classes [n].

    With source class means μ, and a shift δ that starts at zero, each round takes

        c_k = (Σ_i P_ik t_i + n₀ (μ_k + δ)) / (Σ_i P_ik + n₀)
        P_ik = softmax_k cos(W (t_i − o), W (c_k − o)) / τ,   o = mean μ + δ
        δ = mean_i (t_i − Σ_k P_ik μ_k)

    where W whitens the scatter within classes, pooled over both domains. Since δ compares each
    image with its own class, a target that lacks classes is not taken for a shifted one.
    `relabel_by_kernel` then refines the classes, on the same whitened unit vectors.
    """
    both = _principal_components(F.normalize(torch.cat([source, target]).float()), components)
    source, target = both.split([len(source), len(target)])
    sums, counts = class_sums(source, labels, classes)
    means = sums / counts.clamp(min=1).view(-1, 1)
    source_scatter = _scatter(source - means[labels])
    shift = torch.zeros_like(means[0])
    probabilities = target.new_zeros(len(target), classes)
    for done in range(rounds):
        sizes = probabilities.sum(dim=0).view(-1, 1) + PRIOR_IMAGES
        centres = (probabilities.T @ target + PRIOR_IMAGES * (means + shift)) / sizes
        scatter = source_scatter + (_scatter(target - probabilities @ centres) if done else 0)
        whiten, origin = _whitening(scatter, shrinkage), means.mean(dim=0) + shift
        rows, columns = (F.normalize((x - origin) @ whiten) for x in (target, centres))
        probabilities = (rows @ columns.T / TEMPERATURE).softmax(dim=1)
        shift = (target - probabilities @ means).mean(dim=0)
    known = F.normalize((source - means.mean(dim=0)) @ whiten)
    return relabel_by_kernel(known, labels, rows, probabilities.argmax(dim=1), kernel_rounds)


def relabel_by_kernel(
    source: Tensor, labels: Tensor, target: Tensor, guesses: Tensor, rounds: int
) -> Tensor:
    """Unit rows [m, d] and [n, d], with their classes [m] and [n] → better target classes [n].

    Each round gives every target row the class that kernel ridge regression predicts from all the
    other rows, which unlike a centre can follow a class of several clusters. For one-hot Y and a
    ridge Λ that trusts guesses less than labels, leaving row i out is proportional to

        (H Y)_i − H_ii Y_i,   H = K (K + Λ)⁻¹,   K_ij = exp(2 (cos_ij − 1))

    K is taken as ΦΦᵀ through at most `LANDMARKS` rows (Nyström), so the cost is linear in m + n.
    """
    if not rounds:
        return guesses
    rows = torch.cat([source, target])
    landmarks = rows[torch.linspace(0, len(rows) - 1, min(len(rows), LANDMARKS)).long()]
    basis = _divide_by_root(_kernel(rows, landmarks), _kernel(landmarks, landmarks), 1e-2)
    weights = torch.full((len(rows), 1), 1 / TARGET_RIDGE, device=rows.device)
    weights[: len(source)] = 1 / SOURCE_RIDGE
    basis = _divide_by_root(basis, basis.T @ (weights * basis), 1)  # Now H = basis·basisᵀ·Λ⁻¹.
    unknown = basis[len(source) :]
    leverage = unknown.square().sum(dim=1, keepdim=True)
    for _ in range(rounds):
        votes = weights * F.one_hot(torch.cat([labels, guesses]))
        guesses = (unknown @ (basis.T @ votes) - leverage * votes[len(source) :]).argmax(dim=1)
    return guesses


def _kernel(rows: Tensor, columns: Tensor) -> Tensor:
    return (rows @ columns.T).sub_(1).mul_(2).exp_()


def _divide_by_root(rows: Tensor, gram: Tensor, ridge: float) -> Tensor:
    """rows · U⁻¹, where UᵀU = gram + ridge·I."""
    gram = gram.double()
    gram.diagonal().add_(ridge)
    root = torch.linalg.cholesky(gram, upper=True).float()
    return torch.linalg.solve_triangular(root, rows, upper=True, left=False)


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
