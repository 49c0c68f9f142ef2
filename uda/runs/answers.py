"""The user's answers, tied to the images that a run asked about, wherever those now lie.

A path alone will not do: a folder may be moved, and filled again with images of the same names.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from uda.answers.home import Answers
from uda.data.custom import are_several
from uda.data.domain import Domain, Sample
from uda.data.labels.answers import read_answers
from uda.data.readers.options import shared_reading
from uda.data.readers.tables import read_rows
from uda.errors import UdaError
from uda.messages import quietly
from uda.storage.atomic import write_atomically
from uda.storage.run_files import RunFiles


def record_asked(run: RunFiles, samples: Iterable[Sample]) -> None:
    """Keeps each path's content, and that of any path that the images had before."""
    asked = _asked(run) | {sample.path: sample.content.hex() for sample in samples}
    write_atomically(run.asked, json.dumps(run.read_asked() | {"images": asked}))


def answers_about(
    target: Domain, given: Any, runs_root: Path, options: Mapping[str, Any], follows: Path | None
) -> Domain:
    """`given` as `read_answers` reads it. A page's paths count from the target's folder.

    An answer that has since been corrected, in the file's run or the one it `follows`, gives way.
    """
    if are_several(given):
        parts = [answers_about(target, one, runs_root, options, follows) for one in given]
        return replace(parts[0], samples=[sample for own in parts for sample in own.samples])
    is_file = isinstance(given, str) and os.path.isfile(file := Path(given).expanduser().absolute())
    if not is_file:
        return read_answers(given, **options)
    if not options.get("root") and _counts_from(folder := folder_of(target), file, options):
        options = {**options, "root": folder}
    answers = read_answers(given, **options)
    own = RunFiles(file.parent)
    runs = [own] if own.has_begun else map(RunFiles, sorted(runs_root.glob("*")))
    paths = {sample.path for sample in answers.samples}
    records = [asked for asked in map(_asked, runs) if paths & asked.keys()]
    if own.has_begun and not _asked(own):
        records = [_asked_by_position(own, target)]
    if records and not any(_holds(asked, answers) for asked in records):
        answers = replace(answers, samples=_found_again(answers, records, target))
    if latest := follows or (own.path if file in (own.review, own.audit) else None):
        with suppress(UdaError, OSError):  # The run is unfinished, or the file is none's.
            record = Answers(RunFiles(latest)).record
            names = (record.newest(s.content.hex(), s.label or "") for s in answers.samples)
            return answers.relabelled(names)
    return answers


def folder_of(domain: Domain) -> str:
    """The deepest folder that holds all its files, or nothing if it has none."""
    with suppress(ValueError):  # They lie on several drives.
        return os.path.commonpath({os.path.dirname(sample.path) for sample in domain.samples})
    return ""


def _counts_from(folder: str, table: Path, options: Mapping[str, Any]) -> bool:
    """Whether the table's paths lead to files from there, and not from where it lies itself."""
    with suppress(UdaError), quietly():  # It is read again, and any fault is named then.
        rows = read_rows(table, shared_reading().given({"role": "target_labelled", **options})).rows
        return all(os.path.isfile(Path(folder, row.path)) for row in rows) and not all(
            os.path.isfile(table.parent / row.path) for row in rows
        )
    return False


def _asked(run: RunFiles) -> dict[str, str]:
    with suppress(UdaError):
        return run.read_asked().get("images", {})
    return {}


def _asked_by_position(run: RunFiles, target: Domain) -> dict[str, str]:
    """A run that kept no record lists its target in predictions.csv, in the order of reading."""
    with suppress(UdaError, ValueError):
        pairs = list(zip(run.read_predictions()[0], target.samples, strict=True))
        if all(os.path.basename(path) == os.path.basename(s.path) for path, s in pairs):
            return {path: sample.content.hex() for path, sample in pairs}
    return {}


def _holds(asked: Mapping[str, str], answers: Domain) -> bool:
    return all(asked.get(s.path, s.content.hex()) == s.content.hex() for s in answers.samples)


def _found_again(answers: Domain, records: list[dict[str, str]], target: Domain) -> list[Sample]:
    places = {s.content.hex(): s.path for s in target.samples if os.path.isfile(s.path)}
    samples = []
    for sample in answers.samples:
        then = {asked[sample.path] for asked in records if sample.path in asked}
        found = {places[content] for content in then if content in places}
        if then <= {sample.content.hex()}:
            samples.append(sample)
        elif len(found) == 1:
            samples.append(Sample(found.pop(), sample.label, row=sample.row))
        else:
            raise UdaError(
                f"{sample.place}: {sample.path} is no longer the image that was asked about, and "
                "the target does not hold that one. Correct the path, or remove the row."
            )
    return samples
