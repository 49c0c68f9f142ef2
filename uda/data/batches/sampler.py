"""Which rows a step trains on, as a function of the seed and the step."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from uda.functional.schedules import derive_seed


def rows_at(step: int, batch_size: int, size: int, seed: int, domain: str) -> np.ndarray:
    """Batch number `step` of an endless chain of shuffles of `size` rows."""
    start = step * batch_size
    first, last = start // size, (start + batch_size - 1) // size
    pieces = []
    for cycle in range(first, last + 1):
        offset = start - cycle * size
        pieces.append(_shuffle(size, seed, domain, cycle)[max(offset, 0) : offset + batch_size])
    return np.concatenate(pieces)


def balanced(labels: np.ndarray) -> np.ndarray:
    """Rows, with each class's repeated to the size of the largest."""
    by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.concatenate([np.resize(rows, max(map(len, by_class))) for rows in by_class])


def hold_out(labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask over about `share` of each class, which leaves every class a training image."""
    rng = np.random.default_rng(derive_seed(seed, "hold-out"))
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        held[rng.permutation(rows)[: min(round(share * len(rows)), len(rows) - 1)]] = True
    return held


def hold_out_subjects(
    labels: np.ndarray, subjects: Sequence[str], share: float, seed: int
) -> np.ndarray:
    """The same, of whole subjects. Each is taken if that brings the classes nearer to `share`."""
    if not share:
        return np.zeros(len(labels), bool)
    rng = np.random.default_rng(derive_seed(seed, "hold-out"))
    numbers = np.unique(np.array(subjects), return_inverse=True)[1]
    groups = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
    sizes, held = np.bincount(labels), np.zeros(len(labels), bool)
    left, wanted = sizes, (1 - share) * sizes
    for rows in map(groups.__getitem__, rng.permutation(len(groups))):
        after = left - np.bincount(labels[rows], minlength=len(sizes))
        is_nearer = np.linalg.norm(after - wanted) <= np.linalg.norm(left - wanted)
        if is_nearer and after[labels[rows]].all():
            left, held[rows] = after, True
    return held


class StepSampler:
    """One epoch of step numbers, from wherever the run is now. A resumed run needs no more."""

    def __init__(self, steps_per_epoch: int, current_step: Callable[[], int]) -> None:
        self.steps_per_epoch, self.current_step = steps_per_epoch, current_step

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[int]:
        start = self.current_step()
        return iter(range(start, start + self.steps_per_epoch))


@lru_cache(maxsize=8)
def _shuffle(size: int, seed: int, domain: str, cycle: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, "order", domain, cycle)).permutation(size)
