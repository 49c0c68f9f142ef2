"""CSV files in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from uda.storage.atomic import encode, replacing


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], for_excel: bool = False
) -> None:
    """Streams `rows`, and replaces `path` only when all are written.

    A file that people fill in is `for_excel`, which takes it for UTF-8 only by its byte-order mark.
    """
    encoding = "utf-8-sig" if for_excel else "utf-8"
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="", write_through=True)
        _write_rows(text, header, rows)
        text.detach()


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    _write_rows(text := io.StringIO(newline=""), header, rows)
    return encode(text.getvalue())


def read_csv(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        return list(csv.reader(file))


def _write_rows(text: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, float):
        return f"{value:.6f}"
    is_formula = isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value)
    return f"'{value}" if is_formula and not re.fullmatch(r"-\d+", str(value)) else value
