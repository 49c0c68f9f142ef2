"""`uda audit`: read the answers, measure the run, and renew its page. None of it needs torch."""

import itertools
from pathlib import Path
from typing import Any

from uda.answers.forms import CannotMeasure, listing
from uda.answers.home import Answers, hand_down
from uda.data.labels.classes import UNKNOWN
from uda.errors import UdaError, some
from uda.messages import log
from uda.reports.page import refresh_verdict
from uda.storage.run_files import RunFiles


def audit(
    run: str | Path, answers: str | Path | None = None, precision: float | None = None
) -> dict[str, Any]:
    """Measure a finished run on all its random answers, with those in the file `answers`.

    It writes and returns audit.json, and sets the verdict in result.json and report.html.
    `precision` is what the rule for accepting predictions must keep: as last asked, or else 0.95.
    """
    files = RunFiles(Path(run).expanduser().absolute())
    if not files.result.exists():
        raise UdaError(f"{run} is not a finished run. Give the folder that holds its result.json.")
    if precision is not None and not 0 < precision < 1:
        raise UdaError(f"precision={precision}: give a share between 0 and 1, such as 0.95.")
    files.warn_if_superseded()
    own, table = Answers(files), Path(answers or files.audit).expanduser()
    is_copy = table.resolve() != files.audit.resolve()
    with own.changing():
        faults = own.take_audit(table) if is_copy else []
        if precision not in (None, own.record.precision):
            own.add({"precision": precision})
    refresh_verdict(own)
    to_successors(files)
    given = {own.record.answers.get(own.contents[row], "") for row in own.listed}
    if others := sorted(given - {"", UNKNOWN, *own.plan.classes}):
        log.warning(f"These answers are no class of the model: {some(others)}.")
    if faults := faults + own.faults(files.audit):
        message = f"{listing(faults)}\nSuch rows stay in the file, and the other answers count."
        if not is_copy and not all(isinstance(fault, CannotMeasure) for fault in faults):
            raise UdaError(message)
        log.warning(message)
    return own.found


def to_successors(run: RunFiles) -> list[RunFiles]:
    """Pass a run's answers on to the runs that were saved from it, and return those."""
    later = run.successors()
    for before, after in itertools.pairwise([run, *later]):
        refresh_verdict(hand_down(before, after))
    return later
