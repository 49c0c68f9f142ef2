"""An audit, and the run's page after it. Nothing here needs torch."""

from pathlib import Path
from typing import Any

from uda.reports.page import refresh_verdict
from uda.runs.outputs import audit as measuring
from uda.storage.run_files import RunFiles


def audit(
    run: str | Path, answers: str | Path | None = None, precision: float = 0.95
) -> dict[str, Any]:
    """Measure a finished run on the `answers` to its audit.csv, by default in that file itself.

    It writes and returns audit.json, and sets the verdict in result.json and report.html.
    `precision` is what the rule for accepting predictions must keep.
    """
    found = measuring.audit(run, answers, precision)
    if found["answers"]:
        refresh_verdict(RunFiles(Path(run).expanduser()))
    return found
