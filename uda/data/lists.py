"""The rows of an image list: `path label` lines, or a table with or without a header."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from uda.data.images import EXTENSIONS, is_image_name
from uda.errors import UdaError

log = logging.getLogger(__name__)

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
SEPARATORS = ",;\t|"
PATH_COLUMNS = (
    *("path", "imagepath", "filepath", "imgpath", "filename", "file", "image", "img"),
    *("imagename", "imagefile"),
)
LABEL_COLUMNS = (
    *("classname", "labelname", "category", "class", "label", "y", "target"),
    *("labels", "classid", "labelid"),
)

_EXTENSION = rf"\.(?:{'|'.join(EXTENSIONS)})"
_AFTER_PATH = re.compile(rf"{_EXTENSION}\"? *([{SEPARATORS}]|$)", re.IGNORECASE)
_PLAIN_ROW = re.compile(rf"\"?(.*{_EXTENSION})\"?(?:\s+(.*))?", re.IGNORECASE)
_MENTIONS_IMAGE = re.compile(rf"{_EXTENSION}\b", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_NUMBER = r"[-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?"


class Row(NamedTuple):
    line: int
    path: str
    label: str | None


def read_rows(file: Path, where: Mapping[str, str | None] | None = None) -> list[Row]:
    """`where` picks the rows of a table by its `domain` and `split` columns."""
    lines = read_lines(file)
    where = dict(where or {})
    first = next((row for row, line in enumerate(lines) if _MENTIONS_IMAGE.search(line)), None)
    if first is None:
        raise UdaError(f"{file} names no image. Each row needs a path such as cat/001.jpg.")
    try:
        if header := _find_header(lines[:first]):
            rows = list(_table_rows(file, lines, *header, where))
        elif any(where.values()):
            raise UdaError(f"{file} has no header, so rows cannot be chosen by domain or split.")
        else:
            rows = list(_headerless_rows(file, lines, first))
    except csv.Error as error:
        raise UdaError(f"{file} is not a valid table ({error}). Check its quotes.") from error
    for row in rows:
        if not is_image_name(row.path):
            raise UdaError(f"{file}, line {row.line}: {row.path!r} is not the path of an image.")
        if row.label and _CONTROL_CHARACTER.search(row.label):
            raise UdaError(
                f"{file}, line {row.line}: the label {row.label!r} holds a control character, "
                "which would make it a class of its own. Remove the character."
            )
    if not rows:
        raise UdaError(f"{file} names no image in its path column.")
    return rows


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


def _key(column: str) -> str:
    return re.sub(r"[\W_]", "", column).casefold()


def read_cells(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and trimmed cells, without empty rows."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    before = 0
    for cells in reader:
        if reader.line_num > before + 1 and _MENTIONS_IMAGE.search(
            "".join(cells).split("\n", 1)[-1]
        ):
            raise csv.Error(f"a quote opened on line {start + before + 1} swallows later rows")
        before = reader.line_num
        if any(cell.strip() for cell in cells):
            yield start + before, [cell.strip() for cell in cells]


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """The last line before the images that names a path column, and its separator."""
    for row in reversed(range(len(lines))):
        line = lines[row].strip()
        by_use = sorted(SEPARATORS, key=line.count, reverse=True)
        for separator in by_use:
            if {_key(column) for column in line.split(separator)} & set(PATH_COLUMNS):
                return row, separator
    return None


def _table_rows(
    file: Path, lines: list[str], start: int, separator: str, where: Mapping[str, str | None]
) -> Iterator[Row]:
    (_, header), *body = read_cells(lines, start, separator)
    columns = [_key(column) for column in header]
    body = [(line, cells) for line, cells in body if cells != header]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise UdaError(
                f"{file}, line {line}: more cells than the header has columns. Put quotes around "
                f"a cell that contains {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
    for name in ("domain", "split"):
        body = _choose(file, body, columns, name, where.get(name))
    path, label = (_column(file, columns, names) for names in (PATH_COLUMNS, LABEL_COLUMNS))
    if label is None and len(header) > 1:
        log.warning(
            f"{file.name} is read as unlabelled, since none of its columns ({', '.join(header)}) "
            "is named `label` or `class`."
        )
    for line, cells in body:
        yield Row(line, cells[path or 0], None if label is None else read_label(cells[label]))


def _column(file: Path, columns: list[str], names: tuple[str, ...]) -> int | None:
    name = next((name for name in names if name in columns), None)
    if name and columns.count(name) > 1:
        raise UdaError(f"{file} has two columns named {name}. Rename or remove one.")
    return None if name is None else columns.index(name)


def _choose(
    file: Path, body: list[tuple[int, list[str]]], columns: list[str], name: str, value: str | None
) -> list[tuple[int, list[str]]]:
    if name not in columns:
        if value:
            raise UdaError(f"{file} has no {name} column in which to look for {value}.")
        return body
    column = columns.index(name)
    values = sorted({cells[column].casefold() for _, cells in body} - {""})
    if (value.casefold() not in values) if value else len(values) > 1:
        raise UdaError(
            f"The {name} column of {file} holds {', '.join(values)}. Choose one with "
            f"dataset.lists.source.{name}=NAME, or likewise for target."
        )
    return [row for row in body if not value or row[1][column].casefold() == value.casefold()]


def _headerless_rows(file: Path, lines: list[str], first: int) -> Iterator[Row]:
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
        yield Row(line, path, read_label(labels[0]) if labels else None)


def _plain_cells(text: str) -> list[str]:
    """Split after the extension, since both paths and class names may hold spaces."""
    if not (match := _PLAIN_ROW.fullmatch(text)):
        return [text]
    path, rest = match[1], (match[2] or "").strip('"')
    has_extra_numbers = re.fullmatch(rf"{_NUMBER}(\s+{_NUMBER})+|.*\s-?\d+\.\d+", rest)
    return [path, *(rest.split() if has_extra_numbers else [rest])]


def read_label(cell: str) -> str | None:
    """Spreadsheets and pandas write the class 3 as 3.0, and we write =x as '=x."""
    cell = re.sub(r"^'(?=[=+@-])", "", cell)
    whole = re.fullmatch(r"(-?\d+)[.,]0+", cell)
    return whole[1] if whole else cell or None
