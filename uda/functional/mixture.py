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
Array = np.ndarray


class ClassSlices(NamedTuple):
    """The row numbers [n] in class order, and the number [K] and size [K] of each class present."""

    rows: Array
    numbers: Array
    sizes: Array

    @classmethod
    def of(cls, labels: Tensor) -> "ClassSlices":
        values = labels.cpu().numpy()
        counts = np.bincount(values)
        rows = values.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
        return cls(rows, np.flatnonzero(counts), counts[counts > 0])

    def spread(self, per_class: Array) -> Array:
        return per_class.repeat(self.sizes)

    def sum(self, per_row: Array) -> Array:
        return np.add.reduceat(per_row, self.sizes.cumsum() - self.sizes)

    def max(self, per_row: Array) -> Array:
        return np.maximum.reduceat(per_row, self.sizes.cumsum() - self.sizes)

    def only(self, kept: Array, *per_row: Array) -> tuple["ClassSlices", list[Array]]:
        """The classes in the mask `kept` [K], and their part of each array [n]."""
        rows = self.spread(kept)
        fewer = ClassSlices(self.rows[rows], self.numbers[kept], self.sizes[kept])
        return fewer, [values[rows] for values in per_row]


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


def expectation(squares: Array, fit: Array, classes: ClassSlices) -> Array:
    """The E step: d² [n] and the mixture [3, K] → the posterior γ [n] of the Gaussian.

    γ = π·N(d | 0, σ) / (π·N(d | 0, σ) + (1 − π)/(2δ)), also where d > δ
    """
    pi, variance, delta = fit
    peak = pi.clip(TINY) / np.sqrt(2 * math.pi * variance)
    gaussian = classes.spread(peak) * np.exp(-squares / classes.spread(2 * variance))
    uniform = classes.spread((1 - pi).clip(TINY) / (2 * delta))
    return gaussian / (gaussian + uniform)


def maximisation(squares: Array, gamma: Array, classes: ClassSlices, pi_cap: float) -> Array:
    """The M step: d² [n] and γ [n] → the mixture [3, K].

    π = min(mean γ, cap),   σ = Σγd²/Σγ,   q₂ = Σ(1 − γ)d² / ((1 − π)·Σγ),   δ = √(3·q₂)

    Every d counts with both signs, so the paper's q₁ is zero.
    """
    mass = classes.sum(gamma).clip(TINY)
    pi = (mass / classes.sizes).clip(max=pi_cap)
    variance = classes.sum(gamma * squares) / mass
    q2 = classes.sum((1 - gamma) * squares) / ((1 - pi).clip(TINY) * mass)
    return np.stack([pi, variance.clip(MIN_VARIANCE), np.sqrt(3 * q2).clip(MIN_DELTA)])


def em_step(
    distances: Tensor, labels: Tensor, mixture: Mixture, pi_cap: float = 0.5
) -> tuple[Tensor, Mixture]:
    """Eq. 24: distances [n], labels [n] → the posteriors γ [n] and the next mixture."""
    classes, trust = ClassSlices.of(labels), np.zeros(len(labels))
    squares, fit = _array(distances)[classes.rows] ** 2, _array(torch.stack(mixture))
    trust[classes.rows] = gamma = expectation(squares, fit[:, classes.numbers], classes)
    fit[:, classes.numbers] = maximisation(squares, gamma, classes, pi_cap)
    return torch.from_numpy(trust).to(distances), Mixture(*torch.from_numpy(fit).to(distances))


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
    moving, trust = ClassSlices.of(labels), np.zeros(len(labels))
    squares, fit = _array(distances)[moving.rows] ** 2, np.zeros((3, classes))
    fit[1:, moving.numbers] = moving.sum(squares) / moving.sizes, moving.max(squares) ** 0.5
    fit = fit.clip(min=[[0.5], [MIN_VARIANCE], [MIN_DELTA]])
    stays, gamma = moving.sizes >= MIN_CLASS_SIZE, np.zeros(len(labels))
    for _ in range(max_iterations):
        if not stays.all():
            trust[moving.rows] = gamma
            moving, (squares, gamma) = moving.only(stays, squares, gamma)
        if not len(gamma):
            break
        previous, gamma = gamma, expectation(squares, fit[:, moving.numbers], moving)
        fit[:, moving.numbers] = maximisation(squares, gamma, moving, pi_cap)
        stays = moving.max(np.abs(gamma - previous)) > tolerance
    trust[moving.rows] = gamma
    return torch.from_numpy(trust).float(), Mixture(*torch.from_numpy(fit).float())


def trust_weights(trust: Tensor) -> Tensor:
    """w = γ where γ ≥ 0.5, else 0: [n] → [n]."""
    return trust * (trust >= 0.5)


def _array(values: Tensor) -> Array:
    return values.detach().cpu().double().numpy()
