"""Tables, figures and pages from finished runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from uda.errors import UdaError
from uda.reports.page import figures_on_page, picture, static_page
from uda.reports.records import find_runs, in_table_order, row_names
from uda.storage.atomic import encode, write_atomically
from uda.storage.checkpoints import read_checkpoint
from uda.storage.overwriting import refuse_writing_among_images, write_beside_the_users
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:  # The page of the recipe draws nothing, and need not wait for matplotlib.
    from matplotlib.figure import Figure


def figures_of(folder: str | Path) -> "dict[str, Figure]":
    """Every figure of a finished run, by name."""
    from uda.reports.figures import figure_makers

    run = _finished(folder)
    return {
        name: make()
        for name, make in figure_makers(run.curves(), read_checkpoint(run.diagnostics)).items()
    }


def write_report(folder: str | Path, output: str | Path | None = None, form: str = "png") -> Path:
    """Write figures/ and report.html, by default into the run's folder. Returns the page."""
    drawn = {name: picture(figure, form) for name, figure in figures_of(folder).items()}
    files = {f"figures/{name}.{form}": content for name, content in drawn.items()}
    pngs = drawn if form == "png" else None
    return _write(_finished(folder), output, files | {"report.html": _page(folder, pngs)})


def write_page(folder: str | Path) -> Path:
    """report.html alone, which draws only the figures that it shows."""
    return _write(_finished(folder), None, {"report.html": _page(folder)})


def _page(folder: str | Path, drawn: Mapping[str, bytes] | None = None) -> bytes:
    run = _finished(folder)
    curves, details = run.curves(), read_checkpoint(run.diagnostics)
    shown = figures_on_page(curves)
    if drawn is None and run.read_result()["steps"]:
        from uda.reports.figures import figure_makers

        makers = figure_makers(curves, details)
        drawn = {name: picture(makers[name]()) for name in shown if name in makers}
    pngs = {name: drawn[name] for name in shown if drawn and name in drawn}
    return encode(static_page(run, details, pngs))


def _write(run: RunFiles, output: str | Path | None, files: Mapping[str, bytes]) -> Path:
    """Inside the run's own folder, these names are the run's."""
    if output is None or Path(output).resolve() == run.path.resolve():
        for name, content in files.items():
            write_atomically(run.path / name, content)
        return run.report
    refuse_writing_among_images(Path(output), [run])
    write_beside_the_users(Path(output), files)
    return RunFiles(output).report


def compare_features(runs_root: str | Path, task: str) -> "Figure":
    """The t-SNE of one task, with a column for each row of the table, at its lowest seed."""
    from uda.reports.figures import plot_tsne

    records, _ = find_runs(Path(runs_root))
    runs = [record for record in records if record.result["task"] == task]
    if not runs:
        tasks = ", ".join(sorted({record.result["task"] for record in records}))
        raise UdaError(f"No finished run has the task {task}. Choose from {tasks}.")
    names, several = row_names(runs), len({run.result["backbone"] for run in runs}) > 1
    columns = {}
    for settings, seeds in in_table_order(runs).items():
        run = min(seeds, key=lambda run: run.result["seed"])
        title = f"{names[settings]}, {run.result['backbone']}" if several else names[settings]
        columns[title] = read_checkpoint(RunFiles(run.folder).diagnostics)
    return plot_tsne(columns)


def _finished(folder: str | Path) -> RunFiles:
    if not (run := RunFiles(folder)).result.exists():
        raise UdaError(f"{folder} is not a finished run. Its `uda train` command again resumes it.")
    return run
