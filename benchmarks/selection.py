"""How far each label-free score's choice falls below the oracle's, over labelled runs.

Runs need a hold-out, such as dataset.holdout=0.1, for the scores that read held-out source images.
"""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from uda.choices import LABEL_FREE
from uda.reports.choosing import by_variant
from uda.reports.records import Record, find_runs, grouped, swept_values
from uda.storage.run_files import RunFiles

RULES = "last", *LABEL_FREE

Candidate = dict[str, float]


def shortfall(candidates: list[Candidate], score: str) -> float:
    """In points. On a tie the first candidate wins."""
    chosen = max(candidates, key=lambda candidate: candidate[score])
    return 100 * (max(c["target_accuracy"] for c in candidates) - chosen["target_accuracy"])


def row(title: str, choices: Sequence[list[Candidate]]) -> list[object]:
    """A rule has a cell if every candidate has its score. Chance is the mean candidate."""

    def cell(gaps: list[float]) -> str:
        return f"{statistics.fmean(gaps):.2f} ({max(gaps):.1f})"

    def scored(rule: str) -> str:
        if any(candidate.get(rule) is None for own in choices for candidate in own):
            return ""
        return cell([shortfall(candidates, rule) for candidates in choices])

    accuracies = [[100 * candidate["target_accuracy"] for candidate in own] for own in choices]
    chance = cell([max(own) - statistics.fmean(own) for own in accuracies])
    return [title, len(choices), chance, *map(scored, RULES)]


def epochs(run: Record) -> list[Candidate]:
    """The latest first, since a run gives it a tie."""
    curves = RunFiles(run.folder).curves()
    columns = {name: curves[name][1] for name in ("target_accuracy", *RULES) if name in curves}
    columns["last"] = curves["target_accuracy"][0]
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, values, strict=True)) for values in rows][::-1]


def rivals(runs: Sequence[Record]) -> list[list[Candidate]]:
    groups = grouped(runs, lambda run: (run.data, run.described, run.result["seed"])).values()
    return [[run.result for run in group] for group in groups]


def table(runs: Sequence[Record]) -> list[list[object]]:
    """The choice of setting where one was swept, and otherwise that of epoch and of method."""
    variants = by_variant(runs)
    swept = [(own, list(swept_values(own)[own[0].settings])) for own in variants]
    if any(keys for _, keys in swept):
        titles = (f"{', '.join(keys)} of {own[0].result['title']}" for own, keys in swept)
        return [row(title, rivals(own)) for title, own in zip(titles, variants, strict=True)]
    return [
        *(
            row(f"the epoch of {own[0].result['title']}", list(map(epochs, own)))
            for own in variants
        ),
        row("the epoch of any method", list(map(epochs, runs))),
        row("the method", rivals(runs)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    rows = table(find_runs(parser.parse_args().runs)[0])
    print("Points below the oracle: mean (worst)\n")
    header = ["Choosing", "Choices", "chance", *RULES]
    print(tabulate(rows, header, "github", disable_numparse=True))
