"""Run folders as the papers' tables."""

import csv
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from uda.errors import UdaError
from uda.storage.run_files import RunFiles, read_json

PUBLISHED_AS = {
    "office31": "Office-31",
    "office_home": "Office-Home",
    "imageclef": "ImageCLEF-DA",
    "visda": "VisDA-2017",
}

T = TypeVar("T")


class Record(NamedTuple):
    folder: Path
    result: dict[str, Any]
    identity: dict[str, Any]

    @property
    def settings(self) -> str:
        """Runs may share a row only if these are equal."""
        apart = "seed", "data.", "format_version"
        kept = {k: v for k, v in self.identity.items() if not k.startswith(apart)}
        return json.dumps(kept, sort_keys=True)

    @property
    def data(self) -> tuple[str, ...]:
        """Runs may share a column only if these are equal."""
        return self.result["task"], *(v for k, v in self.identity.items() if k.startswith("data."))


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


def find_runs(root: Path) -> tuple[list[Record], list[str]]:
    """The finished runs under `root`, and a line on each other run."""
    finished: dict[Any, Record] = {}
    others = []
    for folder, _, names in sorted(os.walk(root)):
        run = RunFiles(folder)
        if run.identity_file.name not in names:
            continue
        if not run.result.exists():
            others.append(f"unfinished: {os.path.relpath(folder, root)}")
            continue
        try:
            record = Record(run.path, read_json(run.result), read_json(run.identity_file))
            key = record.settings, record.data, record.result["seed"]
        except (UdaError, KeyError):
            others.append(f"damaged: {os.path.relpath(folder, root)}")
            continue
        if finished.setdefault(key, record) is not record:
            others.append(f"a repeat, counted once: {os.path.relpath(folder, root)}")
    return list(finished.values()), others


def build_tables(records: Sequence[Record], published: bool = True) -> list[Table]:
    labelled = [record for record in records if record.result["target_accuracy"] is not None]
    unlabelled = [record for record in records if record.result["target_accuracy"] is None]
    tables = []
    by_setting = _grouped(
        labelled,
        lambda run: (
            run.result["dataset"],
            run.result.get("protocol"),
            run.result.get("h_score") is not None,
        ),
    )
    for (dataset, protocol, by_h_score), runs in by_setting.items():
        if dataset == "visda":
            tables += [
                _by_class(same, published) for same in _grouped(runs, lambda r: r.data).values()
            ]
        else:
            tables.append(_by_task(dataset, protocol, by_h_score, runs, published))
    return tables + [_ranking(runs) for runs in _grouped(unlabelled, lambda r: r.data).values()]


def row_names(records: Sequence[Record]) -> dict[str, str]:
    """A name for each `Record.settings`: the title, and whatever parts it from rows named alike."""
    names = {}
    one_each = {record.settings: record for record in records}.values()
    for alike in _grouped(one_each, lambda run: (run.result["title"], *_described(run))).values():
        # RSDA with no switch on is titled DANN too. Its method says so; its settings need not.
        by_method = _grouped(alike, lambda run: run.result["method"])
        for runs in by_method.values():
            # An earlier release's run lacks the later settings, and behaved as their defaults do.
            later = {k: v for run in runs for k, v in run.result["method_defaults"].items()}
            settings = [
                later | run.result["method_defaults"] | json.loads(run.settings) for run in runs
            ]
            keys = ["method"] * (len(by_method) > 1) + _varied(settings)
            for run, own in zip(runs, settings, strict=True):
                marks = ", ".join(f"{key}={own.get(key)}" for key in keys)
                names[run.settings] = run.result["title"] + (f" [{marks}]" if marks else "")
    return names


def _varied(settings: list[dict[str, Any]]) -> list[str]:
    keys = sorted({key for own in settings for key in own})
    return [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]


def _by_task(
    dataset: str, protocol: str | None, by_h_score: bool, runs: list[Record], published: bool
) -> Table:
    benchmark = PUBLISHED_AS.get(dataset, dataset)
    setting = f"{benchmark} {protocol}" if protocol else benchmark
    score, measure = (
        ("h_score", "H-score") if by_h_score else ("target_accuracy", "target accuracy")
    )
    order = [task for task in next(iter(_published(benchmark).values()), {}) if task != "mean"]
    if protocol and not any(run.result["task"] in order for run in runs):
        order = []
    columns: dict[str, tuple[str, ...] | None] = dict.fromkeys(order)
    for task, versions in _grouped(sorted({run.data for run in runs}), lambda d: d[0]).items():
        for number, data in enumerate(versions, start=1):
            columns[task if number == 1 else f"{task} (other data, {number})"] = data
    names, rows, by_settings = row_names(runs), [], in_table_order(runs)

    def cells_of(row: list[Record]) -> list[list[Record]]:
        return [[run for run in row if run.data == data] for data in columns.values()]

    for settings, row in by_settings.items():
        cells = cells_of(row)
        rows.append(
            [
                names[settings],
                *_described(row[0]),
                _seed_counts(cells),
                *(_spread([run.result[score] for run in cell]) for cell in cells),
                _average(cells, score),
                _gain(cells, cells_of(_baseline(row, by_settings.values())), score),
                "" if by_h_score else _average(cells, "oracle_target_accuracy"),
            ]
        )
    header = ["Method", "Backbone", "Selection", "Seeds", *columns, "Mean", "Gain", "Oracle mean"]
    table = Table(f"{setting}: {measure} (%)", header, rows)
    return _with_published(table, _published(setting) if published else {})


def _by_class(runs: list[Record], published: bool) -> Table:
    classes = list(runs[0].result["per_class_accuracy"])
    names, rows, by_settings = row_names(runs), [], in_table_order(runs)
    for settings, row in by_settings.items():
        rows.append(
            [
                names[settings],
                *_described(row[0]),
                str(len(row)),
                *(_spread([run.result["per_class_accuracy"][c] for run in row]) for c in classes),
                _average([row], "target_mean_class_accuracy"),
                _gain([row], [_baseline(row, by_settings.values())], "target_mean_class_accuracy"),
                _average([row], "target_accuracy"),
                _average([row], "oracle_target_mean_class_accuracy"),
            ]
        )
    task = runs[0].result["task"]
    header = [
        "Method",
        "Backbone",
        "Selection",
        "Seeds",
        *classes,
        "Mean",
        "Gain",
        "Overall",
        "Oracle mean",
    ]
    table = Table(f"VisDA-2017 {task}: accuracy by class (%)", header, rows)
    return _with_published(
        table, _published("VisDA-2017") if published and task == "train-validation" else {}
    )


def _ranking(runs: list[Record]) -> Table:
    names, rows = row_names(runs), []
    ranked = sorted(runs, key=lambda run: -(run.result.get("estimated_accuracy") or -1))
    for rank, run in enumerate(ranked, start=1):
        result, scores = run.result, ["", ""]
        if (estimate := result.get("estimated_accuracy")) is not None:
            low, high = (100 * end for end in result["estimated_accuracy_range"])
            ends = Cell(f"{low:.0f} to {high:.0f}", {" low": low, " high": high})
            scores = [_spread([estimate]), ends]
        held = result["source_validation_accuracy"]
        used, collapsed = result["effective_classes"], int(result["collapsed"])
        rows.append(
            [
                "" if estimate is None else str(rank),
                names[run.settings],
                *_described(run),
                str(result["seed"]),
                *scores,
                result.get("verdict", ""),
                "" if held is None else Cell(f"{held:.3f}", {"": held}),
                Cell(
                    f"{used:.1f}" + " (collapsed)" * collapsed, {"": used, " collapsed": collapsed}
                ),
                run.folder.name,
            ]
        )
    header = ["Rank", "Method", "Backbone", "Selection", "Seed", "Estimate", "Range", "Verdict"]
    return Table(
        f"{runs[0].result['task']}: no target labels, ranked by estimated accuracy (%)",
        [*header, "Source validation", "Classes in use", "Folder"],
        rows,
        "Runs whose ranges overlap may be in either order. Only estimate=true gives a rank.",
    )


def _with_published(table: Table, paper: dict[tuple[str, ...], dict[str, str]]) -> Table:
    note = (
        "Mean ± standard deviation over seeds. Gain is the mean less that of source only on the "
        "same backbone. The oracle picks each run's best epoch by target labels, which a user "
        "cannot do."
    )
    if not paper:
        return table._replace(note=note)
    rows = [[*row, "ours"] for row in table.rows]
    for (method, backbone, selection, source), values in paper.items():
        cells = (values.get("mean" if name == "Mean" else name, "") for name in table.header[4:])
        rule = "oracle" if "target labels" in selection else selection
        rows.append([method, backbone, rule, "", *cells, source])
    return Table(table.title, [*table.header, "Source"], rows, note)


def _published(benchmark: str) -> dict[tuple[str, ...], dict[str, str]]:
    text = files("uda.reports").joinpath("assets/published.csv").read_text("utf-8")
    rows: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for row in csv.DictReader(text.splitlines()):
        if row["dataset"] == benchmark:
            key = row["method"], row["backbone"], row["selection"], row["source"]
            rows[key][row["task"].replace("->", "-")] = row["accuracy"]
    return dict(sorted(rows.items(), key=lambda item: item[0][3]))


def in_table_order(runs: list[Record]) -> dict[str, list[Record]]:
    """Methods with fewer settings first, and each one's ablations before the whole of it."""

    def position(run: Record) -> tuple[Any, ...]:
        result, changed = run.result, sum(key.startswith("method.") for key in run.identity)
        size = len(result["method_defaults"])
        return *_described(run), size, result["method"], -changed, result["title"], run.settings

    return _grouped(sorted(runs, key=position), lambda run: run.settings)


def _described(run: Record) -> tuple[str, str]:
    how = ", LoRA" if run.result.get("adapter") else ", frozen" * run.result["frozen"]
    return run.result["backbone"] + how, run.result["selection"]


def _seed_counts(cells: list[list[Record]]) -> str:
    counts = [len(cell) for cell in cells]
    text = str(max(counts)) if len(set(counts) - {0}) == 1 else "/".join(map(str, counts))
    return Cell(text, {"": min(set(counts) - {0})})


def _spread(fractions: Sequence[float]) -> str:
    if not fractions:
        return ""
    numbers = {"": 100 * statistics.fmean(fractions)}
    if len(fractions) > 1:
        numbers[" deviation"] = 100 * statistics.stdev(fractions)
    return Cell(" ± ".join(f"{number:.1f}" for number in numbers.values()), numbers)


def _average(cells: list[list[Record]], score: str) -> str:
    """Blank if a cell is. It has a deviation only if every cell has the same seeds."""
    if not all(cells):
        return ""
    by_seed = [{run.result["seed"]: run.result[score] for run in cell} for cell in cells]
    if all(cell.keys() == by_seed[0].keys() for cell in by_seed):
        return _spread([statistics.fmean(cell[seed] for cell in by_seed) for seed in by_seed[0]])
    return _spread([statistics.fmean(statistics.fmean(cell.values()) for cell in by_seed)])


def _baseline(row: list[Record], rows: Iterable[list[Record]]) -> list[Record]:
    """The row of source only on the same backbone, if there is just one, and it is another."""

    def network(run: Record) -> tuple[Any, ...]:
        shared = "backbone.", "dataset.image_size", "selection", "start_from"
        own = run.identity | {"backbone.cache_features": None}  # Some methods cannot cache.
        return tuple(item for item in sorted(own.items()) if item[0].startswith(shared))

    plain = [other for other in rows if other[0].result["method"] == "source_only"]
    plain = [other for other in plain if network(other[0]) == network(row[0])]
    return plain[0] if len(plain) == 1 and plain[0] is not row else []


def _gain(cells: list[list[Record]], baseline: list[list[Record]], score: str) -> str:
    """With no row to compare with, the source only that a frozen run trained beside it serves."""
    plain = [[run.result for run in cell] for cell in baseline]
    if not all(plain):
        plain = [[run.result["source_only"] or {} for run in cell] for cell in cells]
    if not all(cells) or any(result.get(score) is None for cell in plain for result in cell):
        return ""
    ours, theirs = (
        statistics.fmean(statistics.fmean(result[score] for result in cell) for cell in results)
        for results in ([[run.result for run in cell] for cell in cells], plain)
    )
    gain = 100 * (ours - theirs)
    return Cell(f"{round(gain, 1) + 0.0:+.1f}".replace("-", "−"), {"": gain})


def _grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
