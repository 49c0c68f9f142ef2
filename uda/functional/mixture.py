"""RSDA's Gaussian-uniform mixture (supplement, Eq. 20 to 24), for all classes at once."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.precision import at_least_float32

MIN_CLASS_SIZE = 3
MIN_VARIANCE = 1e-12
MIN_DELTA = 1e-6
TINY = 1e-12


class Mixture(NamedTuple):
    """Per class [K]: the Gaussian's share π and variance σ, and the uniform's half-width δ."""

    pi: Tensor
    variance: Tensor
    delta: Tensor


@at_least_float32
def distances_to_centers(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """1 − cos(f, centre of the features with f's label): [n, d], [n] → [n]."""
    unit = F.normalize(features, dim=1)
    centers = F.normalize(unit.new_zeros(classes, unit.shape[1]).index_add(0, labels, unit), dim=1)
    return (1 - (unit * centers[labels]).sum(dim=1)).clamp_min(0)


@at_least_float32
def em_step(
    distances: Tensor, labels: Tensor, mixture: Mixture, pi_cap: float = 0.5
) -> tuple[Tensor, Mixture]:
    """Eq. 24: distances [n], labels [n] → the posteriors γ [n] and the next mixture.

    γ = π·N(d | 0, σ) / (π·N(d | 0, σ) + (1 − π)/(2δ)), also where d > δ
    π = min(mean γ, cap),   σ = Σγd²/Σγ,   δ² = 3·Σ(1 − γ)d² / ((1 − π)·Σγ)

    Every d counts with both signs, so the paper's q₁ is zero.
    """
    squares, classes = distances.square(), len(mixture.pi)
    counts, totals = labels.bincount(minlength=classes), labels.bincount(squares, classes)
    return _step(squares, labels, counts, totals, mixture, pi_cap)


def fit_mixture(
    distances: Tensor,
    labels: Tensor,
    classes: int,
    pi_cap: float = 0.5,
    tolerance: float = 1e-5,
    max_iterations: int = 100,
) -> tuple[Tensor, Mixture]:
    """Repeat `em_step` on each class until its γ settles: [n], [n] → γ [n] and the mixture.

    Starts from π = 0.5, σ = mean d², δ = max d. A class of fewer than three rows gets γ = 0.
    Works in float64 on the CPU, where sums have a fixed order, and returns float32 there.
    """
    distances, labels = distances.detach().cpu().double(), labels.cpu()
    squares = distances.square()
    counts, totals = labels.bincount(minlength=classes), labels.bincount(squares, classes)
    mixture = Mixture(
        torch.full_like(totals, 0.5),
        (totals / counts.clamp_min(1)).clamp_min(MIN_VARIANCE),
        torch.full_like(totals, MIN_DELTA).scatter_reduce(0, labels, distances, "amax"),
    )
    trust = torch.zeros_like(distances)
    active = counts >= MIN_CLASS_SIZE
    iterations = 0
    # Each round works on the rows of unsettled classes only, until one more class settles.
    while active.any() and iterations < max_iterations:
        rows = active[labels].nonzero().squeeze(1)
        own_squares, own_labels, gamma = squares[rows], labels[rows], trust[rows]
        moving = active
        while moving.equal(active) and iterations < max_iterations:
            previous = gamma
            gamma, updated = _step(own_squares, own_labels, counts, totals, mixture, pi_cap)
            mixture = Mixture(*map(torch.where, [active] * 3, updated, mixture))
            moving = own_labels.bincount((gamma - previous).abs_().gt_(tolerance), classes) > 0
            iterations += 1
        trust[rows], active = gamma, moving
    return trust.float(), Mixture(*(parameter.float() for parameter in mixture))


def trust_weights(trust: Tensor) -> Tensor:
    """w = γ where γ ≥ 0.5, else 0: [n] → [n]."""
    return trust * (trust >= 0.5)


def _step(
    squares: Tensor, labels: Tensor, counts: Tensor, totals: Tensor, mixture: Mixture, pi_cap: float
) -> tuple[Tensor, Mixture]:
    pi, variance, delta = mixture
    odds_at_zero = pi * 2 * delta / ((1 - pi).clamp_min(TINY) * (2 * math.pi * variance).sqrt())
    slope = (-0.5 / variance).index_select(0, labels)
    gamma = odds_at_zero.log().index_select(0, labels).addcmul_(squares, slope).sigmoid_()
    mass = labels.bincount(gamma, len(pi)).clamp_min(TINY)
    explained = labels.bincount(gamma * squares, len(pi))
    pi = (mass / counts.clamp_min(1)).clamp_max(pi_cap)
    q2 = (totals - explained).clamp_min(0) / ((1 - pi).clamp_min(TINY) * mass)
    variance = (explained / mass).clamp_min(MIN_VARIANCE)
    return gamma, Mixture(pi, variance, (3 * q2).sqrt().clamp_min(MIN_DELTA))
