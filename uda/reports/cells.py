"""A table, and its figures: means over seeds and tasks, and gains with their intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# One row's scores: for each task, by seed.
Scores = list[dict[int, float]]


class Cell(str):
    """Text for people, with the numbers behind it by the suffix of their column's name."""

    numbers: dict[str, float]

    def __new__(cls, text: str, numbers: dict[str, float]) -> "Cell":
        cell = super().__new__(cls, text)
        cell.numbers = numbers
        return cell


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    tasks: tuple[str, ...] = ()


def seed_counts(scores: Scores) -> str:
    counts = [len(task) for task in scores]
    text = str(max(counts)) if len(set(counts) - {0}) == 1 else "/".join(map(str, counts))
    return Cell(text, {"": min(set(counts) - {0})})


def spread(fractions: Sequence[float]) -> str:
    if not fractions:
        return ""
    numbers = {"": 100 * statistics.fmean(fractions)}
    if len(fractions) > 1:
        numbers[" deviation"] = 100 * statistics.stdev(fractions)
    return Cell(" ± ".join(f"{number:.1f}" for number in numbers.values()), numbers)


def average(scores: Scores) -> str:
    """Blank if a task is. It has a deviation only if every task has the same seeds."""
    if not all(scores):
        return ""
    if all(task.keys() == scores[0].keys() for task in scores):
        return spread([statistics.fmean(task[seed] for task in scores) for seed in scores[0]])
    return spread([statistics.fmean(statistics.fmean(task.values()) for task in scores)])


def gain(ours: Scores, theirs: Scores) -> tuple[str, str]:
    """The mean difference in points, and Student's 95% interval for it.

    The pairs are the tasks, each with its mean over seeds: seeds of one task share its images, so
    to count them apart would overstate the evidence. Of a single task, the pairs are the seeds.
    """
    if not (all(ours) and all(theirs)):
        return "", ""
    gaps = [
        100 * (statistics.fmean(own.values()) - statistics.fmean(other.values()))
        for own, other in zip(ours, theirs, strict=True)
    ]
    if len(gaps) == 1 and ours[0].keys() == theirs[0].keys():
        gaps = [100 * (score - theirs[0][seed]) for seed, score in ours[0].items()]
    mean = statistics.fmean(gaps)
    if len(gaps) == 1:
        return Cell(_signed(mean), {"": mean}), ""
    from scipy.special import stdtrit

    half = float(stdtrit(len(gaps) - 1, 0.975)) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    ends = {" low": mean - half, " high": mean + half}
    return Cell(_signed(mean), {"": mean}), Cell(" to ".join(map(_signed, ends.values())), ends)


def _signed(points: float) -> str:
    return f"{round(points, 1) + 0.0:+.1f}".replace("-", "−")
