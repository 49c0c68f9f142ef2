"""What a model keeps of its source: a Gaussian per class, and nothing of any one image."""

from typing import TypedDict

import torch
from torch import Tensor

from uda.functional.structure import class_sums

MIN_IMAGES = 5
DIRECTIONS = 256


class Statistics(TypedDict):
    """Class sizes [K] and means [K, d], and the scatter within classes as SᵀS + r²·I, S [k, d]."""

    counts: Tensor
    means: Tensor
    spread: Tensor
    residual: float


def class_statistics(features: Tensor, labels: Tensor, classes: int) -> Statistics:
    """Features [m, d] and labels [m]. A class of under five images counts as having none."""
    kept = labels.bincount(minlength=classes)[labels] >= MIN_IMAGES
    features, labels = features[kept], labels[kept]
    sums, counts = class_sums(features, labels, classes)
    means = sums / counts.clamp(min=1).view(-1, 1)
    within = features - means[labels]
    variances, axes = torch.linalg.eigh((within.T @ within).double() / max(len(within), 1))
    # With as many directions as images, the scatter would span each image's own difference.
    rest = len(variances) - min(DIRECTIONS, len(within) // 2, len(variances))
    spread = (axes * variances.clamp(min=0).sqrt())[:, rest:].T.float().contiguous()
    residual = float(variances[:rest].clamp(min=0).sum() / len(variances)) ** 0.5
    return {"counts": counts.long(), "means": means, "spread": spread, "residual": residual}


def draw_features(statistics: Statistics, label: int, seed: int) -> Tensor:
    """One sample [d] of a class's Gaussian."""
    spread, generator = statistics["spread"], torch.Generator().manual_seed(seed)
    along, around = (torch.randn(size, generator=generator) for size in spread.shape)
    return statistics["means"][label] + along @ spread + statistics["residual"] * around
