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
    # With as many directions as images, the scatter would span each image's own difference.
    count, width = min(DIRECTIONS, len(within) // 2, within.shape[1]), within.shape[1]
    spread = _leading_directions(within / max(len(within), 1) ** 0.5, count)
    rest = within.square().sum() / max(len(within), 1) - spread.square().sum()
    residual = float(rest.clamp(min=0) / width) ** 0.5
    return {"counts": counts.long(), "means": means, "spread": spread, "residual": residual}


def _leading_directions(rows: Tensor, count: int) -> Tensor:
    """[m, d] → [count, d], each as long as its singular value. An exact solver takes seconds."""
    if not count:
        return rows[:0]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, lengths, axes = torch.svd_lowrank(rows, min(count + 16, *rows.shape))
    return (axes * lengths)[:, :count].T.contiguous()
