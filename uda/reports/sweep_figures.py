"""A sweep's figures: learning curves by task, and the result against each swept setting."""

import statistics
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from uda.reports.choosing import by_variant
from uda.reports.drawing import panels_in_grid, plain
from uda.reports.records import Row, TabledRun, by_value, grouped, swept_values
from uda.reports.tables import by_benchmark, lines_of, measure_of
from uda.storage.run_files import RunFiles

MAX_PANELS, MAX_LINES = 36, 40
DASHES, MARKERS = ("-", "--", ":", "-."), ".x+^vsDp*1"

# In the order of their colours. A new method goes last, so that the others keep theirs.
METHODS = (
    "rsda dann drmea cdan mcc shot sdat source_only atdoc aad rsda_mstn dan jan bsp mcd mdd "
    "self_training recipe fixmatch mean_teacher mic"
)
COLOURS = [
    *colormaps["tab20"](range(0, 20, 2)),
    *colormaps["tab20b"]([0, 4, 8, 12, 16, 2, 6, 10, 14, 18]),
    *colormaps["Dark2"](range(8)),
]

# A value of x, the mean there, and perhaps the standard deviation over seeds.
Points = Sequence[tuple[Any, ...]]
# Each panel's title → each line's name → its points.
Panels = dict[str, dict[str, Points]]


def sweep_figures(records: Sequence[TabledRun], choose: str | None = None) -> dict[str, Figure]:
    """`curves` and `settings`, where the runs have target labels and something to show."""
    curves: Panels = {}
    settings: Panels = {}
    methods: dict[str, str] = {}
    for title, runs in by_benchmark(records):
        backbones = {run.described[0] for run in runs}
        for line in lines_of(runs, choose):
            for (task, *_), seeds in grouped(line.runs, lambda run: run.data).items():
                if points := mean_curve(seeds):
                    name = _named(line.name, seeds[0], backbones)
                    curves.setdefault(f"{title} {task}", {})[name] = points
                    methods[name] = seeds[0].result["method"]
        for own in by_variant(runs):
            for key, points in by_setting(own).items():
                name = _named(own[0].result["title"], own[0], backbones)
                settings.setdefault(f"{title}: {key}", {})[name] = points
                methods[name] = own[0].result["method"]
    figures = {}
    if curves:
        figures["curves"] = _plot(curves, methods, "target accuracy", "step")
    if settings:
        figures["settings"] = _plot(settings, methods, "mean result on the target", None)
    return figures


def mean_curve(seeds: Row) -> Points:
    """Target accuracy by step, at the steps that every seed has."""
    logs = [files for run in seeds if (files := RunFiles(run.folder)).metrics.exists()]
    curves = [dict(zip(*log.curves().get("target_accuracy", ()), strict=True)) for log in logs]
    steps = sorted(set.intersection(*map(set, curves))) if curves else []
    by_step = {step: [curve[step] for curve in curves] for step in steps}
    spread = statistics.stdev if len(curves) > 1 else statistics.pstdev
    return [(step, statistics.fmean(own), spread(own)) for step, own in by_step.items()]


def colour_of(method: str) -> Any:
    """The same in every report. A user's method takes one of the spare ones, by its name."""
    known = METHODS.split()
    spare = len(known) + zlib.crc32(method.encode()) % (len(COLOURS) - len(known))
    return COLOURS[known.index(method) if method in known else spare]


def by_setting(runs: Row) -> dict[str, Points]:
    """For each setting that varies among one method's runs, the mean result at each value.

    Tasks differ more than settings do, so each run counts by how far it is from its task's mean.
    """
    measure, swept = measure_of(runs[0]), swept_values(runs)
    tasks = grouped(runs, lambda run: run.data).items()
    means = {data: statistics.fmean(run.result[measure] for run in own) for data, own in tasks}
    level = statistics.fmean(means.values())

    def points(key: str) -> Points:
        groups = grouped(runs, lambda run: repr(swept[run.settings][key])).values()
        values = (swept[own[0].settings][key] for own in groups)
        gaps = (statistics.fmean(r.result[measure] - means[r.data] for r in own) for own in groups)
        pairs = ((value, level + gap) for value, gap in zip(values, gaps, strict=True))
        return sorted(pairs, key=lambda pair: by_value(pair[0]))

    return {key: points(key) for key in swept[runs[0].settings]}


def _named(name: str, run: TabledRun, backbones: set[str]) -> str:
    return f"{name}, {run.described[0]}" if len(backbones) > 1 else name


def _plot(content: Panels, methods: dict[str, str], ylabel: str, xlabel: str | None) -> Figure:
    """With no `xlabel`, each panel is of a setting, which its title names."""
    titles = sorted(content)[:MAX_PANELS]
    every_name = list(dict.fromkeys(name for lines in content.values() for name in lines))
    names = every_name[:MAX_LINES]
    styles: dict[str, dict[str, Any]] = {
        name: {"color": colour, "ls": DASHES[number % 4], "marker": MARKERS[number // 4]}
        for colour, own in grouped(names, lambda name: tuple(colour_of(methods[name]))).items()
        for number, name in enumerate(own)
    }
    figure, panels = panels_in_grid(len(titles), 3, (4.2, 2.9))
    if len(titles) < len(content) or len(names) < len(every_name):
        figure.suptitle(f"Only the first {MAX_PANELS} panels and {MAX_LINES} lines are shown")
    for panel, title in zip(panels, titles, strict=True):
        lines = {name: points for name, points in content[title].items() if name in styles}
        values = [x for points in content[title].values() for x, *_ in points]
        are_numbers = all(type(x) in (int, float) for x in values)
        for name, points in lines.items():
            given, means, *spread = zip(*points, strict=True)
            xs = [x if are_numbers else plain(str(x)) for x in given]
            panel.plot(xs, means, lw=1.1, **styles[name])
            if spread and any(spread[0]):
                band = np.subtract(means, *spread), np.add(means, *spread)
                panel.fill_between(xs, *band, color=styles[name]["color"], alpha=0.18, lw=0)
        if not xlabel and are_numbers and 0 < 10 * min(values) <= max(values):
            panel.set_xscale("log")
        panel.set(xlabel=xlabel, ylabel=ylabel)
        panel.set_title(plain(title, 56), fontsize=9)
        panel.yaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(5))
    handles = [Line2D([], [], **styles[name]) for name in names]
    labels, columns = [plain(name, 64) for name in names], min(len(titles), 2)
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(names) / columns + 1))
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8
    )
    return figure
