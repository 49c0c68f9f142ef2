"""RSDA's Gaussian-uniform mixture (supplement, Eq. 20 to 24), for all classes at once."""

import math
from typing import NamedTuple

import numpy as np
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


def em_step(
    distances: Tensor, labels: Tensor, mixture: Mixture, pi_cap: float = 0.5
) -> tuple[Tensor, Mixture]:
    """Eq. 24: distances [n], labels [n] → the posteriors γ [n] and the next mixture.

    γ = π·N(d | 0, σ) / (π·N(d | 0, σ) + (1 − π)/(2δ)), also where d > δ
    π = min(mean γ, cap),   σ = Σγd²/Σγ,   δ² = 3·Σ(1 − γ)d² / ((1 − π)·Σγ)

    Every d counts with both signs, so the paper's q₁ is zero.
    """
    start = torch.stack(mixture).detach().cpu().double().numpy()
    trust, fitted = _fit(distances, labels, len(mixture.pi), start, pi_cap, 0, 1, 1)
    return trust.to(distances), Mixture(*fitted.to(distances))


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
    limits = tolerance, max_iterations, MIN_CLASS_SIZE
    trust, fitted = _fit(distances, labels, classes, None, pi_cap, *limits)
    return trust.float(), Mixture(*fitted.float())


def trust_weights(trust: Tensor) -> Tensor:
    """w = γ where γ ≥ 0.5, else 0: [n] → [n]."""
    return trust * (trust >= 0.5)


def _fit(
    distances: Tensor,
    labels: Tensor,
    classes: int,
    start: np.ndarray | None,
    pi_cap: float,
    tolerance: float,
    iterations: int,
    min_size: int,
) -> tuple[Tensor, Tensor]:
    """→ γ [n] and the mixture [3, K]. Rows are sorted by class, so that a class is one slice.

    NumPy's sums over slices are several times quicker than torch's scattered ones.
    """
    numbers = labels.cpu().numpy()
    counts = np.bincount(numbers, minlength=classes)
    rows = numbers.astype(np.min_scalar_type(classes)).argsort(kind="stable")
    squares = distances.detach().cpu().double().numpy()[rows] ** 2
    mixture = _first_guess(squares, counts) if start is None else start
    active = np.flatnonzero(counts)
    trust, gamma = np.zeros(len(rows)), np.zeros(len(rows))
    moving = counts[active] >= min_size
    for _ in range(iterations):
        if not moving.all():  # Settled classes leave, and cost nothing more.
            trust[rows], stays = gamma, moving.repeat(counts[active])
            active, rows, squares, gamma = active[moving], rows[stays], squares[stays], gamma[stays]
        if not len(active):
            break
        previous, sizes = gamma, counts[active]
        gamma, mixture[:, active] = _step(squares, sizes, mixture[:, active], pi_cap)
        moving = _per_class(np.logical_or, np.abs(gamma - previous) > tolerance, sizes)
    trust[rows] = gamma
    return torch.from_numpy(trust), torch.from_numpy(mixture)


def _per_class(operation: np.ufunc, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return operation.reduceat(values, sizes.cumsum() - sizes)


def _first_guess(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    mixture, sizes = np.zeros((3, len(counts))), counts[counts > 0]
    mixture[1, counts > 0] = _per_class(np.add, squares, sizes) / sizes
    mixture[2, counts > 0] = _per_class(np.maximum, squares, sizes) ** 0.5
    return mixture.clip(min=[[0.5], [MIN_VARIANCE], [MIN_DELTA]])


@np.errstate(over="ignore")  # Infinite odds against a row give it γ = 0.
def _step(
    squares: np.ndarray, sizes: np.ndarray, mixture: np.ndarray, pi_cap: float
) -> tuple[np.ndarray, np.ndarray]:
    pi, variance, delta = mixture
    against = (1 - pi).clip(TINY) * np.sqrt(2 * math.pi * variance) / (pi.clip(TINY) * 2 * delta)
    gamma = 1 / (1 + np.exp(squares * (0.5 / variance).repeat(sizes)) * against.repeat(sizes))
    mass = _per_class(np.add, gamma, sizes).clip(TINY)
    explained = _per_class(np.add, gamma * squares, sizes)
    pi = (mass / sizes).clip(max=pi_cap)
    q2 = (_per_class(np.add, squares, sizes) - explained).clip(0) / ((1 - pi).clip(TINY) * mass)
    variance = (explained / mass).clip(MIN_VARIANCE)
    return gamma, np.stack([pi, variance, np.sqrt(3 * q2).clip(MIN_DELTA)])
