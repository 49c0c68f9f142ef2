"""What a model keeps of its images, and the rows that stand in for them in an update."""

import torch
from torch import Tensor

from uda.functional.statistics import MIN_IMAGES, Statistics, class_statistics

DRAWN_PER_CLASS = 60


def remember(
    source: Tensor, labels: Tensor, target: Tensor, guesses: Tensor, classes: int
) -> Statistics:
    """A Gaussian per class of the target [n, d] as it was classed, so of all that was taught.

    A class that is scarce there is filled up from the source [m, d], moved by the mean shift.
    """
    target, guesses = target[guesses < classes], guesses[guesses < classes]
    counts = labels.bincount(minlength=classes)
    means = source.new_zeros(len(counts), source.shape[1]).index_add(0, labels, source)
    is_shared = counts[guesses] > 0
    moved = (target - (means / counts.clamp(min=1)[:, None])[guesses])[is_shared]
    shift = moved.sum(dim=0) / (len(moved) + MIN_IMAGES)
    filled = (guesses.bincount(minlength=len(counts))[labels] < MIN_IMAGES) & (labels < classes)
    rows = torch.cat([target, source[filled] + shift])
    return class_statistics(rows, torch.cat([guesses, labels[filled]]), classes)


def recalled_labels(statistics: Statistics) -> Tensor:
    return torch.repeat_interleave(statistics["counts"].clamp(max=DRAWN_PER_CLASS))


def recall(statistics: Statistics, labels: Tensor, seed: int) -> Tensor:
    """A draw [m, d] from the Gaussian of each of `labels` [m]."""
    spread, generator = statistics["spread"], torch.Generator().manual_seed(seed)
    along, around = (torch.randn(len(labels), size, generator=generator) for size in spread.shape)
    return statistics["means"][labels] + along @ spread + statistics["residual"] * around
