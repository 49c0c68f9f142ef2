"""The rows of an image list: `path label` lines, a table, or JSON."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uda.data.images.formats import EXTENSIONS, is_image_name
from uda.data.readers.options import Reading
from uda.data.readers.table_columns import (
    ID_COLUMNS,
    PATH_COLUMNS,
    Body,
    Row,
    Rows,
    column_key,
    read_label,
    table_rows,
)
from uda.errors import UdaError

log = logging.getLogger(__name__)

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
SEPARATORS = ",;\t|"
HEADER_LINES = 20

_EXTENSION = rf"\.(?:{'|'.join(EXTENSIONS)})"
_AFTER_PATH = re.compile(rf"{_EXTENSION}\"? *([{SEPARATORS}]|$)", re.IGNORECASE)
_PLAIN_ROW = re.compile(rf"\"?(.*{_EXTENSION})\"?(?:\s+(.*))?", re.IGNORECASE)
_MENTIONS_IMAGE = re.compile(rf"{_EXTENSION}\b", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\n\x0e-\x1f]")
_NUMBER = r"[-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?"


def read_rows(file: Path, reading: Reading) -> Rows:
    lines = read_lines(file)
    try:
        rows, notes = _parse(file, lines, reading)
    except csv.Error as error:
        raise UdaError(f"{file} is not a valid table ({error}). Check its quotes.") from error
    has_extensions = any(is_image_name(row.path) for row in rows)
    for row in rows:
        if not row.path or (has_extensions and row.path.casefold() in ("total", "sum")):
            raise UdaError(f"{file}, line {row.line}: {row.path!r} is not the path of an image.")
        if row.label and _CONTROL_CHARACTER.search(row.label):
            raise UdaError(
                f"{file}, line {row.line}: the label {row.label!r} holds a control character, "
                "which would make it a class of its own. Remove the character."
            )
    if not rows:
        raise UdaError(f"{file} names no image in its path column.")
    return Rows(rows, notes)


def read_lines(file: Path) -> list[str]:
    too_long = UdaError(
        f"{file} is past the limit of {MAX_ROWS:,} rows or {MAX_BYTES // 10**6} MB. Use part of it."
    )
    try:
        if file.stat().st_size > MAX_BYTES:
            raise too_long
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UdaError(f"{file} is not UTF-8 text. Save it as “CSV UTF-8”.") from error
    except OSError as error:
        raise UdaError(f"Cannot read {file}: {error.strerror}.") from error
    if text.count("\n") > MAX_ROWS:
        raise too_long
    return io.StringIO(text).readlines()


def separators_of(header: str) -> list[str]:
    """What may separate the cells of this line, the likeliest first."""
    return sorted(SEPARATORS, key=header.count, reverse=True)


def read_cells(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and trimmed cells, without empty rows."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    before = 0
    for cells in reader:
        spans_lines = reader.line_num > before + 1
        later = " ".join(cell.partition("\n")[2] for cell in cells) if spans_lines else ""
        is_last = reader.line_num == len(lines) - start
        is_open = spans_lines and is_last and "".join(lines[start + before :]).count('"') % 2
        if is_open or _MENTIONS_IMAGE.search(later):
            raise csv.Error(f"a quote opened on line {start + before + 1} swallows later rows")
        before = reader.line_num
        if any(cell.strip() for cell in cells):
            yield start + before, [cell.strip() for cell in cells]


def _parse(file: Path, lines: list[str], reading: Reading) -> Rows:
    opening = "".join(lines[:HEADER_LINES]).lstrip()
    if re.match(r'(\[\s*)?\{\s*"', opening):
        return table_rows(file, *_json_table(file, lines, opening[0] == "["), reading)
    first = next((row for row, line in enumerate(lines) if _MENTIONS_IMAGE.search(line)), None)
    if header := _find_header(lines, first, reading):
        return table_rows(file, *_text_table(file, lines, *header), reading)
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


def _json_table(file: Path, lines: list[str], is_array: bool) -> tuple[list[str], Body]:
    """One object on each line, or an array of them, whose places then stand for lines."""
    records, line = [], 0
    try:
        for line, text in enumerate(["".join(lines)] if is_array else lines, start=1):
            if text.strip():
                parsed = json.loads(text)
                items = enumerate(parsed, start=1) if is_array else [(line, parsed)]
                records += [(place, _flat(item)) for place, item in items]
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        place = getattr(error, "lineno", line) if is_array else line
        raise UdaError(
            f"{file}, line {place}: not JSON Lines, with one object for each image, nor an array "
            f"of such objects ({getattr(error, 'msg', error)})."
        ) from error
    header = list(dict.fromkeys(name for _, record in records for name in record))
    return header, [(line, [_text(record.get(n)) for n in header]) for line, record in records]


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """Label Studio's full export nests the image under `data`, and choices under `annotations`."""
    if not isinstance(record.get("data"), dict):
        return record
    kept = (one for one in record.get("annotations", ()) if not one.get("was_cancelled"))
    values = (result.get("value", {}) for one in kept for result in one["result"])
    choices = {choice for value in values for choice in value.get("choices", ())}
    return record["data"] | {"choice": sorted(choices)}


def _text(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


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
