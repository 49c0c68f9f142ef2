"""Whatever varies during a run is a function of the seed and the step, so nothing needs saving."""

import hashlib
import math
import os

import torch
from torch import Tensor


def ramp(step: float, horizon: float) -> float:
    """λ(p) = 2/(1 + e^(−10p)) − 1, with p = step/horizon."""
    return math.tanh(5 * step / horizon)


def inverse_decay(step: int, rate: float = 0.001) -> float:
    """The factor (1 + rate·step)^(−0.75) on the learning rate."""
    return (1 + rate * step) ** -0.75


def chosen_seed(seed: int | None) -> int:
    """By default that of Lightning's `seed_everything`, or else 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed


def derive_seed(*parts: int | str) -> int:
    """An independent seed for each tuple, such as (seed, "dropout", step, rank)."""
    digest = hashlib.sha256(" ".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def sample_rows(count: int, limit: int) -> Tensor:
    """The same random choice of at most `limit` rows at every call, in rising order."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:limit].sort().values
