"""A finished run that is asked for again: is it whole, and do its paths still lead anywhere?"""

import csv
import filecmp
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from uda.data import Domain
from uda.errors import UdaError
from uda.messages import log
from uda.runs.answers import record_asked
from uda.runs.folder import RunFolder
from uda.runs.legacy import named_run
from uda.storage.atomic import write_atomically
from uda.storage.csv_files import read_csv, write_csv
from uda.storage.run_files import is_intact, read_json


def is_whole(folder: RunFolder, with_model: bool = True) -> bool:
    """Unless `with_model`, a head that borrows its backbone will do. An old run may have none."""
    try:
        read_json(folder.result)
    except UdaError:
        return False
    models = [folder.model] if with_model else [folder.last, folder.model]
    kept_none = not (with_model or folder.last.exists()) and named_run(folder.path, None)
    return folder.predictions.exists() and bool(kept_none or any(map(is_intact, models)))


def set_damage_aside(folder: RunFolder) -> None:
    """Before a finished run's files are written again."""
    if folder.result.exists():
        log.warning(f"{folder.path} has lost its model or results, so they are made again.")
        for model in (folder.model, folder.last):
            if model.exists() and not is_intact(model):
                model.replace(model.with_suffix(".damaged"))


def follow_moved_images(folder: RunFolder, target: Domain, config: Mapping[str, Any]) -> None:
    """The run's identity has shown that these are the same images, in the same order."""
    paths = [sample.path for sample in target.samples]
    try:
        header, *rows = read_csv(folder.predictions)
        stored = [row[0] for row in rows]
    except (OSError, ValueError, IndexError, csv.Error):
        return
    if list(map(os.path.basename, stored)) != list(map(os.path.basename, paths)):
        return  # The user has edited the file.
    if all(map(_is_the_same_image, stored, paths)):
        return
    moved = dict(zip(stored, paths, strict=True))
    try:
        with folder.claimed():
            _move_review_and_report(folder, moved)
            folder.begin(config)
            asked = folder.read_asked().get("images", {})
            record_asked(
                folder, (s for s, old in zip(target.samples, stored, strict=True) if old in asked)
            )
            write_csv(folder.predictions, header, ([moved[row[0]], *row[1:]] for row in rows))
        log.info(f"The target has moved, so the paths in {folder.path} now lead to its new place.")
    except UdaError as error:
        log.warning(f"The target has moved, and predictions.csv keeps the old paths. {error}")


def _is_the_same_image(old: str, new: str) -> bool:
    """The old place may have been filled again, with other images of the same names."""
    with suppress(OSError):
        return old == new or filecmp.cmp(old, new, shallow=False)
    return False


def _move_review_and_report(folder: RunFolder, moved: dict[str, str]) -> None:
    from uda.storage.checkpoints import read_checkpoint, write_tensors  # They need torch.

    with suppress(UdaError):
        details = read_checkpoint(folder.diagnostics)
        asked = {image["path"] for image in details.get("review", ())}
        asked = (asked | folder.read_asked().get("images", {}).keys()) & moved.keys()
        groups = [group["examples"] for group in details.get("unknown_groups", ())]
        for images in (details.get("review", ()), details.get("examples", ()), *groups):
            for image in images:
                image["path"] = moved.get(image["path"], image["path"])
        pattern = "|".join(map(re.escape, sorted(asked, key=len, reverse=True)))
        for table in (folder.review, folder.audit):
            if asked and table.exists():
                # As text, since the file may hold answers in any spreadsheet's dialect.
                text = table.read_bytes().decode(errors="surrogateescape")
                write_atomically(table, re.sub(pattern, lambda old: moved[old[0]], text))
        write_tensors(folder.diagnostics, details)
        folder.report.unlink(missing_ok=True)
