"""Labels from a table inside a folder of images, as Hugging Face and Roboflow keep them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from uda.data.domain import Domain, Sample
from uda.data.readers.exports import is_export
from uda.data.readers.image_files import PassedOver, entries
from uda.data.readers.options import Reading
from uda.data.readers.table_columns import UnclearLabels, same_classes
from uda.data.readers.table_paths import read_list
from uda.errors import UdaError, some
from uda.messages import log, quietly

_USUAL = re.compile(r"(metadata|_classes|labels|annotations)\.(csv|tsv|jsonl)", re.IGNORECASE)
_OTHER = re.compile(
    r"(?!~\$|.*(submission|prediction|review)).*\.(csv|tsv|jsonl|json|xlsx|parquet)", re.IGNORECASE
)
_BINARY = ".xlsx", ".parquet"


def with_inner_tables(
    domain: Domain, folders: list[Path], reading: Reading, passed: PassedOver
) -> Domain | None:
    """`domain` as the tables in `folders` label it, or None where its folders are to.

    A table of any name serves where labels are needed and nothing else gives them.
    """
    has_classes = len(set(domain.labels) - {None}) > 1 and not reading.label_column
    files = [Path(entry.path) for folder in folders for entry in entries(folder)]
    usual = [file for file in files if _USUAL.fullmatch(file.name)]
    exports = [] if usual else list(filter(is_export, files))
    usual += exports
    is_needed = reading.label_column or (reading.needs_labels and not has_classes)
    others = [file for file in files if is_needed and _OTHER.fullmatch(file.name)]
    # A workbook beside a text table is most often the same table, at another time.
    others = [file for file in others if file.suffix.lower() not in _BINARY] or others
    tables, errors = {}, []
    for file in usual or others:
        try:
            with quietly():
                table = read_list(
                    file, _for_inner_table(reading, file.parent == folders[0], has_classes)
                )
            if any(table.labels):
                tables[file] = table
        except UdaError as error:
            errors.append(error)
    if errors and not has_classes:
        is_fatal = (
            reading.needs_labels
            or reading.label_column
            or (reading.role == "any" and isinstance(errors[0], UnclearLabels))
        )
        if is_fatal and (usual or not tables):
            raise errors[0]
        log.warning(f"A table is passed over. {errors[0]}")
    labelled = _labelled(domain.samples, tables, reading)
    labels = [sample.label for sample in labelled]
    if not any(labels) or (has_classes and same_classes(domain.labels, labels)):
        return None
    names = some(str(file.relative_to(folders[0])) for file in tables)
    if has_classes and not exports:  # An export's folders are its subsets.
        problem = (
            f"In {folders[0]}, the folders and {names} give different classes. Give the table's "
            f"path to take its labels, or set {reading.setting('class_level')}=first."
        )
        if reading.role != "target":
            raise UdaError(problem)
        log.warning(f"{problem} Until then, the folders give them.")
        return None
    passed.files.subtract(file.suffix.lower() for file in tables)
    how = dict.fromkeys(note for table in tables.values() for note in table.notes[1:])
    notes = (*domain.notes, f"{names}: {'; '.join(how)}")
    is_loose = not reading.labels_as_written
    return Domain(domain.name, labelled, reading.needs_labels, notes, True, is_loose)


def _for_inner_table(reading: Reading, is_at_top: bool, has_classes: bool) -> Reading:
    """Patterns count from the top. No column is guessed to be the label against class folders."""
    changes: dict[str, object] = {} if is_at_top else {"root": None, "include": (), "exclude": ()}
    return reading.model_copy(update=changes | ({"role": "target"} if has_classes else {}))


def _labelled(
    samples: Sequence[Sample], tables: dict[Path, Domain], reading: Reading
) -> list[Sample]:
    rows: dict[str, Sample] = {}
    for row in (row for table in tables.values() for row in table.samples if row.label):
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
