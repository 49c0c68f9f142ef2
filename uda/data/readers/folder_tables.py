"""Labels from a table inside a folder of images, as Hugging Face and Roboflow keep them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from uda.data.domain import Domain, Sample
from uda.data.readers.exports import is_export
from uda.data.readers.image_files import PassedOver, entries
from uda.data.readers.options import Reading
from uda.data.readers.table_columns import UnclearLabels, same_classes
from uda.data.readers.table_paths import read_list
from uda.data.readers.yolo import has_boxes, read_boxes
from uda.errors import UdaError, some
from uda.messages import log, quietly

_USUAL = re.compile(r"(metadata|_classes|labels|annotations)\.(csv|tsv|jsonl)", re.IGNORECASE)
_OTHER = re.compile(
    r"(?!~\$|.*(submission|prediction|review)).*\.(csv|tsv|jsonl|json|xlsx|parquet)", re.IGNORECASE
)
_BELOW = re.compile(r"(annotation|coco|instances)[^/]*$|annotations/[^/]+$", re.IGNORECASE)
_BINARY = ".xlsx", ".parquet"


def with_inner_tables(
    domain: Domain, folders: list[Path], reading: Reading, passed: PassedOver
) -> Domain | None:
    """`domain` as the tables in `folders` label it, or None where its folders are to.

    A table of any name serves where labels are needed and nothing else gives them.
    """
    has_classes = len(set(domain.labels) - {None}) > 1 and not reading.label_column
    readers, is_exported = _readers(domain, folders, reading, has_classes)
    tables, errors = {}, []
    for name, read in readers.items():
        try:
            with quietly():
                table = read()
            if any(table.labels):
                tables[name] = table
        except UdaError as error:
            errors.append(error)
    by_folders = f"set {reading.setting('class_level')}=first"
    if errors and (is_exported or not has_classes):
        is_fatal = (
            reading.needs_labels
            or reading.label_column
            or (reading.role == "any" and isinstance(errors[0], UnclearLabels))
        )
        is_usual = any(_USUAL.fullmatch(Path(name).name) for name in readers)
        if is_fatal and (is_exported or is_usual or not tables):
            other = f" If the folders are the classes, {by_folders}." if has_classes else ""
            raise type(errors[0])(f"{errors[0]}{other}")
        log.warning(f"A table is passed over. {errors[0]}")
    labelled = _labelled(domain.samples, tables.values(), reading)
    labels = [sample.label for sample in labelled]
    if not any(labels):
        return None
    if has_classes and same_classes(domain.labels, labels):
        has_subjects = any(sample.subject for sample in labelled)
        return replace(domain, samples=labelled).relabelled(domain.labels) if has_subjects else None
    names = some(tables)
    # An export's folders are its subsets, unless it has one class or leaves out most images.
    is_whole = is_exported and 2 * sum(map(len, tables.values())) > len(domain)
    if has_classes and not (is_whole and len(set(labels) - {None}) > 1):
        problem = (
            f"In {folders[0]}, the folders and {names} give different classes. Give a table's "
            f"path to take its labels, or {by_folders}."
        )
        if reading.role != "target":
            raise UdaError(problem)
        log.warning(f"{problem} Until then, the folders give them.")
        return None
    files = {sample.row[0] for table in tables.values() for sample in table.samples if sample.row}
    passed.files.subtract(file.suffix.lower() for file in files)
    how = dict.fromkeys(note for table in tables.values() for note in table.notes[1:])
    notes = (*domain.notes, f"{names}: {'; '.join(how)}")
    notes += (f"the folders are no classes; to take them, {by_folders}",) * has_classes
    is_loose = not reading.labels_as_written
    return Domain(domain.name, labelled, reading.needs_labels, notes, True, is_loose)


def _readers(
    domain: Domain, folders: list[Path], reading: Reading, has_classes: bool
) -> tuple[dict[str, Callable[[], Domain]], bool]:
    """Each table's reader by its name, and whether they are a labelling tool's export."""
    top, files = folders[0], [Path(entry.path) for folder in folders for entry in entries(folder)]
    usual, exports = [file for file in files if _USUAL.fullmatch(file.name)], []
    if not usual:
        exports = _exports(domain, top, files)
        if not (exports or reading.label_column) and has_boxes(domain):
            return {"YOLO's files": partial(read_boxes, domain, top)}, True
    is_needed = reading.label_column or (reading.needs_labels and not has_classes)
    others = [file for file in files if is_needed and _OTHER.fullmatch(file.name)]
    # A workbook beside a text table is most often the same table, at another time.
    others = [file for file in others if file.suffix.lower() not in _BINARY] or others

    def read(file: Path) -> Domain:
        """Patterns count from the top. No label column is guessed against class folders."""
        changes: dict[str, object] = {}
        if file.parent != top:
            root = top if file.parent.name.lower() == "annotations" else None
            changes = {"root": root, "include": (), "exclude": ()}
        if exports and reading.role == "target":
            changes["role"] = "any"
        elif has_classes and not exports:
            changes["role"] = "target"
        return read_list(file, reading.model_copy(update=changes))

    chosen = usual or exports or others
    return {str(file.relative_to(top)): partial(read, file) for file in chosen}, bool(exports)


def _exports(domain: Domain, top: Path, files: list[Path]) -> list[Path]:
    """Among `files` and just below `top`. An image's own JSON file is none."""
    below = (file for file in top.glob("*/*.json") if _BELOW.search(file.as_posix()))
    candidates = list(dict.fromkeys([*files, *sorted(below)]))
    if any(file.suffix == ".json" for file in candidates):
        own = {os.path.splitext(sample.path)[0] + ".json" for sample in domain.samples}
        candidates = [file for file in candidates if str(file) not in own]
    return list(filter(is_export, candidates))


def _labelled(
    samples: Sequence[Sample], tables: Iterable[Domain], reading: Reading
) -> list[Sample]:
    rows: dict[str, Sample] = {}
    for row in (row for table in tables for row in table.samples if row.label):
        if (first := rows.setdefault(row.path, row)).label != row.label:
            problem = (
                f"{row.path} is {first.label} at {first.place}, and {row.label} at {row.place}."
            )
            if reading.role != "target":
                raise UdaError(f"{problem} Keep one label, or give the path of the right table.")
            log.warning(f"{problem} The tables are passed over.")
            return list(samples)
    if missing := [row for row in rows.values() if not Path(row.path).is_file()]:
        log.warning(
            f"{len(missing):,} rows name a missing file, and are passed over, such as "
            f"{missing[0].path} at {missing[0].place}."
        )
    return [rows.get(sample.path) or replace(sample, label=None) for sample in samples]
