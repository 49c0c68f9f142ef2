"""Timing in alternating rounds, so that a noisy machine slows both sides of a ratio alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from lightning import Callback, Trainer


class Row(NamedTuple):
    measure: str
    ours: str
    other: str
    ratio: str


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = now()
    for _ in range(repeats):
        work()
    return (now() - start) / repeats


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def compared(measure: str, ours: Sequence[float], other: Sequence[float], images: int = 0) -> Row:
    """From each round's seconds. The ratio is above 1 where ours is faster."""

    def shown(times: Sequence[float]) -> str:
        typical = statistics.median(times)
        return f"{images / typical:.1f} images/s" if images else f"{1000 * typical:.1f} ms"

    ratios = [theirs / own for own, theirs in zip(ours, other, strict=True)]
    return Row(measure, shown(ours), shown(other), spread(ratios))


def race(
    ours: Callable[[], object], other: Callable[[], object], rounds: int, repeats: int = 1
) -> tuple[list[float], list[float]]:
    """Each side's seconds per call in each round, after a round to warm up."""
    times = [(seconds(ours, repeats), seconds(other, repeats)) for _ in range(rounds + 1)][1:]
    return [own for own, _ in times], [theirs for _, theirs in times]


class Alternate(Callback):
    """After every `steps` of Lightning's, times as many calls of each rival.

    It drops a first round, and ends the training after `rounds` more.
    """

    def __init__(self, steps: int, rounds: int, **rivals: Callable[[], object]) -> None:
        self.steps, self.rounds, self.rivals, self._start = steps, rounds, rivals, 0.0
        self.times: dict[str, list[float]] = {name: [] for name in ("ours", *rivals)}

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step % self.steps:
            return
        times = {"ours": (now() - self._start) / self.steps}
        times |= {name: seconds(rival, self.steps) for name, rival in self.rivals.items()}
        if trainer.global_step > self.steps:
            for name, value in times.items():
                self.times[name].append(value)
        trainer.should_stop = len(self.times["ours"]) == self.rounds
        self._start = now()
