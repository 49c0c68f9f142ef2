"""What a model keeps of its images, and the rows that stand in for them in an update."""

import torch
from torch import Tensor

from uda.functional.statistics import MIN_IMAGES, Statistics, class_statistics

DRAWN_PER_CLASS = 60
MOVED = 0.1


def means_and_shift(
    source: Tensor, labels: Tensor, target: Tensor, guesses: Tensor, classes: int
) -> tuple[Tensor, Tensor]:
    """The source's class means [K, d], and how far [d] the target lies from those of its `guesses`.

    A few images cannot tell a shift from their own quirks, so theirs is shrunk.
    """
    counts = labels.bincount(minlength=classes)
    sums = source.new_zeros(classes, source.shape[1]).index_add(0, labels, source)
    means = sums / counts.clamp(min=1)[:, None]
    moved = (target - means[guesses])[counts[guesses] > 0]
    return means, moved.sum(dim=0) / (len(moved) + MIN_IMAGES)


def remember(
    source: Tensor, labels: Tensor, target: Tensor, guesses: Tensor, classes: int
) -> Statistics:
    """A Gaussian per class of the target [n, d] as it was classed, so of all that was taught.

    A class that is scarce there is filled up from the source [m, d], moved by the shift.
    """
    target, guesses = target[guesses < classes], guesses[guesses < classes]
    _, shift = means_and_shift(source, labels, target, guesses, classes)
    is_scarce = guesses.bincount(minlength=classes)[labels] < MIN_IMAGES
    rows = torch.cat([target, source[is_scarce] + shift])
    return class_statistics(rows, torch.cat([guesses, labels[is_scarce]]), classes)


def has_moved(source: Tensor, labels: Tensor, target: Tensor, opinion: Tensor) -> bool:
    """Whether the target's shift from the source is large beside the scatter within a class."""
    means, shift = means_and_shift(source, labels, target, opinion.argmax(dim=1), opinion.shape[1])
    return bool(shift.square().sum() > MOVED * (source - means[labels]).square().sum(dim=1).mean())


def recalled_labels(statistics: Statistics) -> Tensor:
    return torch.repeat_interleave(statistics["counts"].clamp(max=DRAWN_PER_CLASS))


def recall(statistics: Statistics, labels: Tensor, seed: int) -> Tensor:
    """A draw [m, d] from the Gaussian of each of `labels` [m]."""
    spread, generator = statistics["spread"], torch.Generator().manual_seed(seed)
    along, around = (torch.randn(len(labels), size, generator=generator) for size in spread.shape)
    return statistics["means"][labels] + along @ spread + statistics["residual"] * around
