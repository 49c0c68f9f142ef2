"""Geometry on the sphere of radius r. Equation numbers are those of RSDA's supplement.

Points are rows [..., n]; tangent vectors at the north pole (0, ..., 0, r) are rows [..., n − 1].
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.precision import at_least_float32

# Within this angle of a pole, φ/sin φ is held constant. In the north that is exact to 1e-8.
POLE_ANGLE = 1e-4


@at_least_float32
def to_sphere(x: Tensor, radius: float) -> Tensor:
    """r·x/‖x‖: [..., n] → [..., n]. A zero row stays zero."""
    return radius * F.normalize(x, dim=-1)


@at_least_float32
def spherical_center(points: Tensor, radius: float) -> Tensor:
    """Eq. 3, r·Σf/‖Σf‖: [m, n] → [n]."""
    return to_sphere(points.sum(dim=0), radius)


@at_least_float32
def log_map(x: Tensor, radius: float) -> Tensor:
    """Eq. 5, (φ/sin φ)·x[:−1] with φ = arccos(x[−1]/r): [..., n] → [..., n − 1]."""
    horizontal, height = x.split([x.shape[-1] - 1, 1], dim=-1)
    # The norm is r·sin φ. atan2 has a finite slope at the poles, where arccos has none.
    spread = horizontal.norm(dim=-1, keepdim=True).clamp_min(POLE_ANGLE * radius)
    return horizontal * (radius * torch.atan2(spread, height) / spread)


@at_least_float32
def exp_map(v: Tensor, radius: float) -> Tensor:
    """Eq. 4, (v·sin θ/θ, r·cos θ) with θ = ‖v‖/r: [..., n − 1] → [..., n]."""
    theta = v.norm(dim=-1, keepdim=True) / radius
    return torch.cat([v * torch.sinc(theta / math.pi), radius * torch.cos(theta)], dim=-1)


def spherical_relu(x: Tensor, radius: float) -> Tensor:
    """r·ReLU(x)/‖ReLU(x)‖: [..., n] → [..., n]."""
    return to_sphere(F.relu(x), radius)


@at_least_float32
def spherical_logits(x: Tensor, weight: Tensor, raw_bias: Tensor, radius: float) -> Tensor:
    """(w/‖w‖)·x + r·tanh(raw bias): x [b, n], weight [K, n], raw_bias [K] → [b, K]."""
    return F.linear(x, F.normalize(weight, dim=1), radius * torch.tanh(raw_bias))


def radius_bound(classes: int, probability: float = 0.999) -> float:
    """Eq. 8, the least r at which class centres can be classified with this probability P.

    r ≥ (K − 1)/K · ln((K − 1)·P/(1 − P))
    """
    if classes < 2 or not 0 < probability < 1:
        raise ValueError(f"Need K ≥ 2 and 0 < P < 1; got K = {classes}, P = {probability}.")
    return (classes - 1) / classes * math.log((classes - 1) * probability / (1 - probability))
