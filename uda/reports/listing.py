"""A practitioner's runs in one table: where each came from, and what is known of it."""

from datetime import datetime

from uda.reports.cells import Cell, Table, spread
from uda.reports.records import Row, TabledRun, grouped, row_names
from uda.storage.run_files import RunFiles

HEADER = [
    *("Folder", "Date", "Task", "Method", "Backbone", "Seed", "Parent", "Answers", "Estimate"),
    *("Range", "Rank", "Verdict", "MB", "Source validation", "Classes in use"),
]
NOTE = (
    "Estimate is the accuracy (%) that an audit measured, and only that gives a rank among the "
    "runs of a task. Runs whose ranges overlap may be in either order."
)


def is_a_practitioners(run: TabledRun) -> bool:
    return run.result["dataset"] == "custom" and run.result["method"] in ("recipe", "distill")


def listing(runs: Row) -> Table:
    """By task, with the audited first, and then the oldest."""
    names, rows = row_names(runs), []
    for task, own in grouped(sorted(runs, key=_begun), lambda run: run.result["task"]).items():
        ranked = sorted(own, key=lambda run: -(run.result.get("estimated_accuracy") or -1))
        for rank, run in enumerate(ranked, start=1):
            result, files, scores = run.result, RunFiles(run.folder), ["", "", ""]
            if (estimate := result.get("estimated_accuracy")) is not None:
                low, high = (100 * end for end in result["estimated_accuracy_range"])
                ends = Cell(f"{low:.0f} to {high:.0f}", {" low": low, " high": high})
                scores = [spread([estimate]), ends, str(rank)]
            held, model = result["source_validation_accuracy"], files.model_at(run.folder)
            used, collapsed = result["effective_classes"], int(result["collapsed"])
            in_use = f"{used:.1f} (collapsed)" if collapsed else f"{used:.1f}"
            rows.append(
                [
                    run.folder.name,
                    f"{_begun(run):%Y-%m-%d %H:%M}",
                    task,
                    names[run.settings],
                    run.described[0],
                    str(result["seed"]),
                    files.read_asked().get("audit", {}).get("parent") or "",
                    run.identity.get("data.target_labelled", "0").split()[0],
                    *scores,
                    result.get("verdict", ""),
                    f"{model.stat().st_size / 1e6:.1f}" if model.exists() else "",
                    "" if held is None else Cell(f"{held:.3f}", {"": held}),
                    Cell(in_use, {"": used, " collapsed": collapsed}),
                ]
            )
    return Table("Your runs, ranked by audited accuracy", HEADER, rows, NOTE)


def _begun(run: TabledRun) -> datetime:
    return datetime.fromtimestamp(RunFiles(run.folder).identity_file.stat().st_mtime)
