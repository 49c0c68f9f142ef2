"""Finished runs as the papers' tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from uda.reports.cells import Scores, Table, average, gain, seed_counts, spread
from uda.reports.choosing import by_variant, choices, picked, require_score
from uda.reports.listing import is_a_practitioners, listing
from uda.reports.published import TITLES, published_tasks, with_published
from uda.reports.records import Row, TabledRun, grouped, in_table_order, row_names, swept_values

NOTE = (
    "Mean ± standard deviation over seeds. Gain is the mean less that of source only on the same "
    "backbone. Its 95% interval is Student's, paired over tasks, or over seeds for a single task."
)
BY_EPOCH = "The oracle picks each run's best epoch by target labels, which a user cannot do."
BY_SETTING = (
    "On each task, {} picked the settings without target labels. The oracle picks them by target "
    "labels, which a user cannot do."
)
MEASURES = {"h_score": "H-score", "target_accuracy": "target accuracy"}
MEAN_RECALL = "target_mean_class_accuracy"

Data = tuple[str, ...] | None


class Line(NamedTuple):
    """One row's runs. Under `choose`, `tried` are those at every setting."""

    name: str
    runs: Row
    tried: Row | None = None


def build_tables(
    records: Sequence[TabledRun], published: bool = True, choose: str | None = None
) -> list[Table]:
    if choose:
        require_score(records, choose)
    tables = []
    for title, runs in by_benchmark(records):
        measure = measure_of(runs[0])
        if measure == "target_mean_class_accuracy":
            for same in grouped(runs, lambda run: run.data).values():
                tables.append(_by_class(lines_of(same, choose), published, choose))
        else:
            table = _by_task(title, lines_of(runs, choose), choose)
            tables.append(with_published(table, title) if published else table)
        if choose:
            tables.append(choices(runs, choose, measure, title))
    unlabelled = [record for record in records if record.result["target_accuracy"] is None]
    if choose:
        for (task, *_), runs in grouped(unlabelled, lambda run: run.data).items():
            tables.append(choices(runs, choose, None, task))
    elif own := [run for run in records if run in unlabelled or is_a_practitioners(run)]:
        tables.append(listing(own))
    return tables


def by_benchmark(records: Sequence[TabledRun]) -> list[tuple[str, Row]]:
    """The runs with target labels that may share a table, under its title."""

    def key(run: TabledRun) -> tuple[str, str]:
        words = TITLES.get(run.result["dataset"], run.result["dataset"]), run.result.get("protocol")
        return " ".join(filter(None, words)), measure_of(run)

    labelled = [record for record in records if record.result["target_accuracy"] is not None]
    return [(title, runs) for (title, _), runs in grouped(labelled, key).items()]


def measure_of(run: TabledRun) -> str:
    """The figure that the field reports."""
    if run.result.get("h_score") is not None:
        return "h_score"
    is_by_class = run.result["dataset"] == "visda" and not run.result.get("protocol")
    return "target_mean_class_accuracy" if is_by_class else "target_accuracy"


def lines_of(runs: Row, choose: str | None) -> list[Line]:
    if not choose:
        names = row_names(runs)
        return [Line(names[settings], row) for settings, row in in_table_order(runs).items()]
    variants = by_variant(runs)
    names = row_names([own[0] for own in variants])
    return [Line(names[own[0].settings], picked(own, choose), own) for own in variants]


def _by_task(title: str, lines: list[Line], choose: str | None) -> Table:
    runs = [run for line in lines for run in line.runs]
    dataset, measure = runs[0].result["dataset"], measure_of(runs[0])
    order = published_tasks(TITLES.get(dataset, dataset))
    is_as_published = any(run.result["task"] in order for run in runs)
    columns: dict[str, Data] = dict.fromkeys(order if is_as_published else ())
    for task, versions in grouped(sorted({run.data for run in runs}), lambda d: d[0]).items():
        for number, data in enumerate(versions, start=1):
            columns[task if number == 1 else f"{task} (other data, {number})"] = data
    tasks, rows = list(columns.values()), []
    gaps = (run.result["target_accuracy"] - run.result[MEAN_RECALL] for run in runs)
    by_class = {MEAN_RECALL: "Mean over classes"} if max(map(abs, gaps)) >= 0.0005 else {}
    for line in lines:
        scores = _scores(line.runs, tasks, measure)
        rows.append(
            [
                line.name,
                *line.runs[0].described,
                seed_counts(scores),
                *(spread(list(task.values())) for task in scores),
                average(scores),
                *gain(scores, _source_only(line, lines, tasks, measure)),
                _oracle(line, tasks, measure),
                *(average(_scores(line.runs, tasks, name)) for name in by_class),
            ]
        )
    header = ["Method", "Backbone", "Selection", "Seeds", *columns]
    header += ["Mean", "Gain", "Gain interval", "Oracle mean", *by_class.values()]
    return Table(f"{title}: {MEASURES[measure]} (%)", header, rows, _note(choose), tuple(columns))


def _by_class(lines: list[Line], published: bool, choose: str | None) -> Table:
    first, rows = lines[0].runs[0], []
    classes, measure = list(first.result["per_class_accuracy"]), measure_of(first)
    tasks: list[Data] = [first.data]
    for line in lines:
        scores, results = _scores(line.runs, tasks, measure), [run.result for run in line.runs]
        rows.append(
            [
                line.name,
                *line.runs[0].described,
                seed_counts(scores),
                *(spread([result["per_class_accuracy"][c] for result in results]) for c in classes),
                average(scores),
                *gain(scores, _source_only(line, lines, tasks, measure)),
                average(_scores(line.runs, tasks, "target_accuracy")),
                _oracle(line, tasks, measure),
            ]
        )
    header = ["Method", "Backbone", "Selection", "Seeds", *classes]
    header += ["Mean", "Gain", "Gain interval", "Overall", "Oracle mean"]
    task = first.result["task"]
    table = Table(f"VisDA-2017 {task}: accuracy by class (%)", header, rows, _note(choose))
    is_as_published = published and task == "train-validation"
    return with_published(table, "VisDA-2017") if is_as_published else table


def _note(choose: str | None) -> str:
    return f"{NOTE} {BY_SETTING.format(choose) if choose else BY_EPOCH}"


def _scores(runs: Row, tasks: list[Data], name: str, part: str | None = None) -> Scores:
    """`part` names a mapping within each result to take the score from."""
    scores: dict[Data, dict[int, float]] = {task: {} for task in tasks}
    for run in runs:
        if (score := ((run.result.get(part) or {}) if part else run.result).get(name)) is not None:
            scores[run.data][run.result["seed"]] = score
    return [scores[task] for task in tasks]


def _oracle(line: Line, tasks: list[Data], measure: str) -> str:
    if line.tried:
        return average(_scores(picked(line.tried, measure), tasks, measure))
    return average(_scores(line.runs, tasks, f"oracle_{measure}"))


def _source_only(line: Line, lines: list[Line], tasks: list[Data], measure: str) -> Scores:
    """Its row on the same backbone, or else the model that each run trained for comparison.

    Of several such rows, it is the one that shares this row's values of what they differ in.
    """

    def network(run: TabledRun) -> dict[str, Any]:
        shared = "backbone.", "dataset.image_size", "selection", "start_from"
        own = run.identity | {"backbone.cache_features": None}  # Some methods cannot cache.
        return {key: value for key, value in own.items() if key.startswith(shared)}

    first = line.runs[0]
    plain = [other for other in lines if _is_source_only(other.runs[0])]
    plain = [other for other in plain if network(other.runs[0]) == network(first)]
    if len(plain) > 1:
        swept = swept_values([other.runs[0] for other in plain])
        plain = [o for o in plain if swept[o.runs[0].settings].items() <= first.values.items()]
    baseline = plain[0].runs if len(plain) == 1 and plain[0] is not line else []
    scores = _scores(baseline, tasks, measure)
    return scores if all(scores) else _scores(line.runs, tasks, measure, "source_only")


def _is_source_only(run: TabledRun) -> bool:
    """With a further term in its loss, it adapts."""
    terms = (value for key, value in run.values.items() if key.startswith("method.terms."))
    return run.result["method"] == "source_only" and not any(terms)
