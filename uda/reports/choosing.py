"""`choose=`: the setting that a score picks for each method on each task."""

import statistics
from collections.abc import Sequence

from uda.choices import NEED_HOLD_OUT, require_label_free
from uda.errors import UdaError
from uda.reports.cells import Cell, Table, spread
from uda.reports.records import Row, TabledRun, as_overrides, grouped, in_table_order, swept_values


def require_score(runs: Sequence[TabledRun], score: str) -> None:
    require_label_free(score, "choose")
    if lacking := [run for run in runs if run.result.get(score) is None]:
        how = " with dataset.holdout=0.1" if score in NEED_HOLD_OUT else ""
        raise UdaError(
            f"{len(lacking):,} runs have no {score}, such as {lacking[0].folder}. Choose another "
            f"score, or train them again{how} in another runs_root."
        )


def by_variant(runs: Sequence[TabledRun]) -> list[Row]:
    """Each method's runs at all of its settings, in the table's order."""
    ordered = (run for row in in_table_order(runs).values() for run in row)
    return list(grouped(ordered, lambda run: run.variant).values())


def picked(runs: Row, score: str) -> Row:
    """Of one of `by_variant`, each task's runs at the setting with the best mean over seeds.

    A tie goes to the lowest values. Folders' names would not do, since they hash the labels.
    """
    chosen = []
    for task in grouped(runs, lambda run: run.data).values():
        candidates = grouped(task, lambda run: run.settings).values()
        chosen += max(candidates, key=lambda seeds: _mean(seeds, score))
    return chosen


def choices(runs: Sequence[TabledRun], score: str, measure: str | None, title: str) -> Table:
    """What the score picks, and beside it what `measure` does, where there are target labels."""
    rows = []
    for own in by_variant(runs):
        values = swept_values(own)
        for data, task in sorted(grouped(own, lambda run: run.data).items()):
            tried, ours = len({run.settings for run in task}), picked(task, score)
            row = [own[0].result["title"], own[0].described[0], data[0], str(tried)]
            value = _mean(ours, score)
            row += [as_overrides(values[ours[0].settings]), Cell(f"{value:.3f}", {"": value})]
            if measure:
                best = picked(task, measure)
                row += [spread([_mean(ours, measure)]), as_overrides(values[best[0].settings])]
                row.append(spread([_mean(best, measure)]))
            rows.append(row)
    header = ["Method", "Backbone", "Task", "Tried", "Chosen", "Score"]
    if measure:
        header += ["Result", "Oracle's choice", "Oracle's result"]
    return Table(f"{title}: the settings that {score} picks", header, rows)


def _mean(runs: Row, score: str) -> float:
    return statistics.fmean(run.result[score] for run in runs)
