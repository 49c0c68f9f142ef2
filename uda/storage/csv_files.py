"""CSV files in which users' text stays text."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from uda.storage.atomic import encode, replacing

# Apostrophes of the text's own get one more, so that a reader can tell them from ours.
_FORMULA = re.compile(r"'*(\s*[=+@-]|[\t\r])")
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], for_excel: bool = False
) -> None:
    """Streams `rows`, and replaces `path` only when all are written.

    A file that people fill in is `for_excel`, which takes it for UTF-8 only by its byte-order mark.
    """
    encoding = "utf-8-sig" if for_excel else "utf-8"
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="", write_through=True)
        _write_rows(text, header, rows, for_excel)
        text.detach()


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    _write_rows(text := io.StringIO(newline=""), header, rows)
    return encode(text.getvalue())


def read_csv(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        return list(csv.reader(file))


def unescaped(cell: str) -> str:
    """Text as it was before `write_csv` gave it an apostrophe."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def legible(text: str) -> str:
    """Bytes of a file's name that are not UTF-8, as the letters that Windows shows for them."""
    return _NOT_UTF8.sub(lambda found: encode(found[0]).decode("cp1252", "replace"), text)


def _write_rows(
    text: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]], for_excel: bool = False
) -> None:
    writer = csv.writer(text)
    for row in itertools.chain([header], rows):
        writer.writerow([_cell(value, for_excel) for value in row])


def _cell(value: object, for_excel: bool) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, float):
        return f"{value:.6f}"
    if not isinstance(value, str):
        return value
    text = legible(value) if for_excel else value
    return f"'{text}" if _FORMULA.match(text) and not re.fullmatch(r"-\d+", text) else text
