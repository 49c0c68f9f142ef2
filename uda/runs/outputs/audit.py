"""Measuring a finished run on random answers, against predictions that were fixed beforehand.

The sample is drawn when the run ends, and its order is kept in asked.json, so that sorting or
cutting audit.csv cannot change it. Nothing here needs torch.
"""

import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uda.data.labels.classes import UNKNOWN
from uda.data.labels.names import folded, misspelt, simplified
from uda.data.labels.spellings import MARKS
from uda.data.readers.options import Reading
from uda.data.readers.table_columns import Row
from uda.data.readers.tables import read_rows
from uda.errors import UdaError, nearest, some
from uda.storage.atomic import encode, write_atomically
from uda.storage.csv_files import legible, write_csv
from uda.storage.run_files import RunFiles, read_json

log = logging.getLogger(__name__)

LISTED = 200


def draw_audit(
    run: RunFiles, taught: Mapping[int, str], seed: bytes, order: Sequence[int] | None = None
) -> list[int]:
    """Write audit.csv, and return its rows of predictions.csv. `taught` rows have their answers.

    `order` lists all rows in a way that does not depend on where the files lie.
    """
    paths, names, _ = run.read_predictions()
    open_rows = [row for row in order or range(len(paths)) if row not in taught]
    listed = np.random.default_rng(list(seed)).permutation(open_rows)[:LISTED].tolist()
    plan = {"rows": listed, "taught": dict(taught), "predictions": _hash(names)}
    write_atomically(run.asked, json.dumps(run.read_asked() | {"audit": plan}))
    if not run.audit.exists():
        write_csv(
            run.audit, ("path", "label"), ((paths[row], "") for row in listed), for_excel=True
        )
    return listed


def audit(
    run: str | Path, answers: str | Path | None = None, precision: float = 0.95
) -> dict[str, Any]:
    """Measure a finished run on the `answers` to its audit.csv, by default in that file itself.

    It writes and returns audit.json, and sets the run's verdict. `precision` is what the rule for
    accepting predictions must keep.
    """
    files = RunFiles(Path(run).expanduser().absolute())
    if not files.result.exists():
        raise UdaError(f"{run} is not a finished run. Give the folder that holds its result.json.")
    if not 0 < precision < 1:
        raise UdaError(f"precision={precision}: give a share between 0 and 1, such as 0.95.")
    plan = audit_plan(files)
    table = Path(answers).expanduser() if answers else files.audit
    has_rows = bool(plan["rows"] or answers)
    return record_audit(
        files, read_audit_answers(table, files, plan) if has_rows else {}, precision
    )


def audit_plan(run: RunFiles) -> dict[str, Any]:
    """The sample's `rows` in their order, and the `taught` ones. A run that has none draws one."""
    if "audit" not in run.read_asked() or not run.audit.exists():
        plan = run.read_asked().get("audit")
        if not plan:
            draw_audit(
                run, _taught_earlier(run), hashlib.sha256(run.identity_file.read_bytes()).digest()
            )
        else:
            paths = run.read_predictions()[0]
            write_csv(
                run.audit,
                ("path", "label"),
                ((paths[row], "") for row in plan["rows"]),
                for_excel=True,
            )
    plan = run.read_asked()["audit"]
    if plan["predictions"] != _hash(run.read_predictions()[1]):
        raise UdaError(
            f"{run.predictions} is not as the run wrote it. Move it away, and the run's own "
            "command makes it again."
        )
    return plan | {"taught": {int(row): name for row, name in plan["taught"].items()}}


def record_audit(
    run: RunFiles, answers: Mapping[int, str], precision: float = 0.95
) -> dict[str, Any]:
    """`answers` are class names by row of predictions.csv. Another name is none of them."""
    from uda.recipe.audit import measure

    plan, (_, names, confidence), result = (
        audit_plan(run),
        run.read_predictions(),
        run.read_result(),
    )
    classes = result["classes"] or sorted(set(names))
    numbers = {name: number for number, name in enumerate(classes)}
    other = numbers[UNKNOWN] if "unknown_share" in result else len(classes)
    taught = np.full(len(names), -1)
    taught[list(plan["taught"])] = [numbers[name] for name in plan["taught"].values()]
    given = [numbers.get(answers[row], other) if row in answers else -1 for row in plan["rows"]]
    found = measure(
        np.array([numbers[name] for name in names]),
        np.array(confidence),
        np.array(plan["rows"], int),
        np.array(given, int),
        classes,
        precision,
        taught,
    )
    earlier = read_json(run.audit_result) if run.audit_result.exists() else found
    if earlier["answers"] and not found["answers"]:
        return earlier  # They came from another file, and result.json has their verdict.
    write_atomically(run.audit_result, json.dumps(found, indent=2) + "\n")
    if found["answers"]:
        measured = {key: found[key] for key in ("verdict", "verdict_reasons")}
        measured["estimated_accuracy"] = found["accuracy"]
        measured["estimated_accuracy_range"] = found["accuracy_interval"]
        write_atomically(run.result, json.dumps(read_json(run.result) | measured, indent=2) + "\n")
    return found


def read_audit_answers(table: Path, run: RunFiles, plan: Mapping[str, Any]) -> dict[int, str]:
    """The answers by row of predictions.csv, each in the spelling of its class."""
    paths, names, _ = run.read_predictions()
    classes, folder = run.read_result()["classes"] or sorted(set(names)), run.target_folder()
    places: dict[str, list[int]] = {}
    for number in (*plan["rows"], *plan["taught"]):
        places.setdefault(folded(legible(os.path.normpath(paths[number]))), []).append(number)
    answers: dict[int, str] = {}
    for row in read_rows(table, Reading(role="target_labelled")).rows:
        if row.label is None or (row.label in MARKS and row.label not in classes):
            continue
        place, label = f"{table}, line {row.line}", _spelt(row, classes, table)
        starts = (os.path.join(start, row.path) for start in ("", table.absolute().parent, folder))
        keys = (folded(os.path.normpath(path)) for path in starts)
        if not (numbers := next((places[key] for key in keys if key in places), None)):
            raise UdaError(
                f"{place}: {row.path} is not in this run's audit.csv, so it is no part of the "
                "random sample. Remove the row."
            )
        if numbers[0] in plan["taught"]:
            raise UdaError(
                f"{place}: the run was taught {row.path}, so it cannot measure the run. Remove the "
                "row, and answer this run's own audit.csv."
            )
        if any(answers.setdefault(number, label) != label for number in numbers):
            raise UdaError(f"{place}: {row.path} has two different answers. Keep one.")
    if others := sorted(set(answers.values()) - set(classes)):
        log.warning(f"These answers are no class of the model: {some(others)}.")
    return answers


def _spelt(row: Row, classes: Sequence[str], table: Path) -> str:
    label = row.label or ""
    if label in classes:
        return label
    if known := [name for name in classes if simplified(name) == simplified(label)]:
        return known[0]
    if misspelt(label, classes):
        raise UdaError(
            f"{table}, line {row.line}: {label} is not a class. The nearest is "
            f"{nearest(label, classes)}. For an image of no class, write {UNKNOWN}."
        )
    return label


def _taught_earlier(run: RunFiles) -> dict[int, str]:
    """A run that drew no sample keeps the answers that it was given only with its page's images."""
    if "data.target_labelled" not in run.read_identity():
        return {}
    from uda.storage.checkpoints import read_checkpoint

    given = {image["path"]: image["label"] for image in read_checkpoint(run.diagnostics)["review"]}
    return {
        row: given[path] for row, path in enumerate(run.read_predictions()[0]) if given.get(path)
    }


def _hash(predictions: Sequence[str]) -> str:
    return hashlib.sha256(encode("\0".join(predictions))).hexdigest()[:16]
