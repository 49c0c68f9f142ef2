"""The rows of an image list: `path label` lines, or a table in any of its forms."""

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path

from uda.data.images.formats import is_image_name
from uda.data.labels.names import ungarbled
from uda.data.readers.exports import exported_table
from uda.data.readers.options import Reading
from uda.data.readers.parquet import is_parquet, parquet_table
from uda.data.readers.table_columns import (
    ID_COLUMNS,
    LABEL_COLUMNS,
    PATH_COLUMNS,
    Body,
    Row,
    Rows,
    column_key,
    read_label,
    table_rows,
)
from uda.data.readers.table_files import (
    EXTENSION,
    FROM_VIDEO,
    MENTIONS_IMAGE,
    SEPARATORS,
    is_video,
    read_cells,
    read_text,
    separators_of,
)
from uda.errors import UdaError
from uda.messages import log
from uda.storage.cache_space import default_cache_dir

HEADER_LINES = 20

_AFTER_PATH = re.compile(rf"{EXTENSION}\"? *([{SEPARATORS}]|$)", re.IGNORECASE)
_PLAIN_ROW = re.compile(rf"\"?(.*{EXTENSION})\"?(?:\s+(.*))?", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_NUMBER = r"[-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?"


def read_rows(file: Path, reading: Reading) -> Rows:
    if file.suffix in (".yaml", ".yml", ".names"):
        raise UdaError(f"{file} is no table. If it is YOLO's, give the folder that holds it.")
    if is_parquet(file):
        table, notes = parquet_table(file, reading.cache_dir or default_cache_dir())
        rows, on_columns = table_rows(file, *table, reading)
    else:
        lines, notes = read_text(file, reading)
        try:
            rows, on_columns = _parse(file, lines, reading)
        except csv.Error as error:
            raise UdaError(f"{file} is not a valid table ({error}). Check its quotes.") from error
    has_extensions = any(is_image_name(row.path) for row in rows)
    for row in rows:
        if not row.path or (has_extensions and row.path.casefold() in ("total", "sum")):
            raise UdaError(f"{file}, line {row.line}: {row.path!r} is not the path of an image.")
        if not has_extensions and is_video(os.path.splitext(row.path)[1]):
            raise UdaError(f"{file}, line {row.line}: {row.path} is a video. {FROM_VIDEO}")
        # An answer that is no class is refused in any case.
        if row.label and reading.role != "target_labelled" and _CONTROL_CHARACTER.search(row.label):
            raise UdaError(
                f"{file}, line {row.line}: the label {row.label!r} holds a control character, "
                "which would make it a class of its own. Remove the character."
            )
    if not rows:
        raise UdaError(f"{file} names no image in its path column.")
    if garbled := sorted(n for n in {row.label or "" for row in rows} if ungarbled(n) != n):
        log.warning(
            f"{file.name}: the label {garbled[0]} looks like {ungarbled(garbled[0])}, garbled by a "
            "spreadsheet that did not open the file as UTF-8. If so, type such labels again."
        )
    return Rows(rows, [*on_columns, *notes])


def _parse(file: Path, lines: list[str], reading: Reading) -> Rows:
    if table := exported_table(file, lines):
        return table_rows(file, *table, reading)
    first = next((row for row, line in enumerate(lines) if MENTIONS_IMAGE.search(line)), None)
    if header := _find_header(lines, first, reading):
        table = _text_table(file, lines, *header)
        if reading.role != "predict":
            _refuse_two_separators(file, *table)
        return table_rows(file, *table, reading)
    if first is None:
        raise UdaError(
            f"{file} names no image. Each row needs a path such as cat/001.jpg, or an id under a "
            f"header such as id,label. {reading.setting('path_column')}=NAME names another column."
        )
    if reading.domain or reading.split or reading.path_column or reading.label_column:
        raise UdaError(f"{file} has no header, so its columns cannot be chosen by name.")
    rows = list(_headerless_rows(file, lines, first, reading))
    for row in rows:
        if not is_image_name(row.path):
            raise UdaError(f"{file}, line {row.line}: {row.path!r} is not the path of an image.")
    return Rows(rows, ["a list with no header"])


def _find_header(lines: list[str], first: int | None, reading: Reading) -> tuple[int, str] | None:
    """The row and separator of the line that names a path column, before the `first` image."""
    above = range(min(len(lines), HEADER_LINES)) if first is None else range(first)[::-1]
    chosen = {column_key(name) for name in (reading.path_column, reading.label_column) if name}
    known = [chosen, set(PATH_COLUMNS), set(ID_COLUMNS)]
    for names in filter(None, known):
        for row in above:
            for separator in separators_of(lines[row]):
                if set(map(column_key, lines[row].split(separator))) & names:
                    return row, separator
    # Names that we do not know are a header too, if the rows below have as many cells.
    for row in above if first is not None else ():
        separator = separators_of(lines[row])[0]
        if titles := [cell for cell in next(csv.reader([lines[row]], delimiter=separator)) if cell]:
            _, cells = next(read_cells(lines, first or 0, separator))
            is_table = 1 < len(titles) <= len(cells) and not lines[row].startswith("#")
            return (row, separator) if is_table else None
    return None


def _text_table(file: Path, lines: list[str], start: int, separator: str) -> tuple[list[str], Body]:
    (_, header), *body = read_cells(lines, start, separator)
    body = [(line, cells) for line, cells in body if cells != header]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise UdaError(
                f"{file}, line {line}: more cells than the header has columns. Put quotes around "
                f"a cell that contains {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
    return header, body


def _refuse_two_separators(file: Path, header: list[str], body: Body) -> None:
    """A spreadsheet that expects another separator shows each row whole in its first column."""
    first, last = (re.split(f"[{SEPARATORS}]", header[column]) for column in (0, -1))
    keys = set(map(column_key, first))
    is_quoted_whole = len(header) > 1 and keys & set(PATH_COLUMNS) and keys & set(LABEL_COLUMNS)
    mark = header[-1][len(last[0]) :][:1]
    is_extended = mark and column_key(last[0]) in LABEL_COLUMNS
    if is_quoted_whole or (is_extended and all(mark in cells[-1] for _, cells in body)):
        raise UdaError(
            f"{file} has two separators, since a spreadsheet opened it as one column and another "
            "was filled in beside that. Split the first column at its commas (Data > Text to "
            "Columns), put the answers under `label`, and save it again."
        )


def _headerless_rows(file: Path, lines: list[str], first: int, reading: Reading) -> Iterator[Row]:
    if above := [line.strip() for line in lines[:first] if line.strip() and line[0] != "#"]:
        log.warning(f"{file.name}: passing over {above[-1]!r}, above the first image.")
    match = _AFTER_PATH.search(lines[first].strip())
    if match and match[1]:
        rows = read_cells(lines, first, match[1])
    else:
        numbered = enumerate(lines[first:], start=first + 1)
        rows = ((line, _plain_cells(text.strip())) for line, text in numbered if text.strip())
    for line, (path, *labels) in rows:
        if path.startswith("#") and not is_image_name(path):
            continue
        if any(labels[1:]):
            raise UdaError(
                f"{file}, line {line}: extra columns make the label ambiguous. Keep a path and a "
                "label only, or add a header that names the columns `path` and `label`."
            )
        yield Row(line, path, read_label(labels[0], reading) if labels else None)


def _plain_cells(text: str) -> list[str]:
    """Split after the extension, since both paths and class names may hold spaces."""
    if not (match := _PLAIN_ROW.fullmatch(text)):
        return [text]
    path, rest = match[1], (match[2] or "").strip('"')
    has_extra_numbers = re.fullmatch(rf"{_NUMBER}(\s+{_NUMBER})+|.*\s-?\d+\.\d+", rest)
    return [path, *(rest.split() if has_extra_numbers else [rest])]
