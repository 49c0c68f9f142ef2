"""An Excel workbook's sheet, as the lines of a CSV file."""

import csv
import io
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from uda.data.images.formats import is_image_name
from uda.data.readers.options import Reading
from uda.errors import UdaError, some

MAX_CELLS = 50_000_000

Sheet = list[tuple[Any, ...]]


def is_workbook(file: Path, head: bytes) -> bool:
    return file.suffix.lower() in (".xlsx", ".xlsm") and head.startswith(b"PK")


def workbook_lines(
    file: Path, reading: Reading, max_rows: int, max_bytes: int
) -> tuple[list[str], str]:
    """The lines and the name of the sheet that is chosen, or else of the one that names images."""
    try:
        sheets = _sheets(file, reading, max_rows, max_bytes)
    except UdaError:
        raise
    except Exception as error:  # Its zip file and its XML can each fail in many ways.
        raise UdaError(f"{file} is a damaged workbook ({error}). Save it again.") from error
    names = [name for name, rows in sheets.items() if _names_images(rows)] or list(sheets)
    if len(names) != 1:
        problem = f"has the sheets {some(names)}" if names else "has no sheet with any rows"
        raise UdaError(f"{file} {problem}. Choose one with {reading.setting('sheet')}=NAME.")
    rows = sheets[names[0]]
    used = sorted({at for row in rows for at, value in enumerate(row) if value is not None})
    csv.writer(text := io.StringIO(newline=""), quoting=csv.QUOTE_ALL).writerows(
        [row[at] if at < len(row) else None for at in used] for row in rows
    )
    text.seek(0)
    return text.readlines(), names[0]


def _sheets(file: Path, reading: Reading, max_rows: int, max_bytes: int) -> dict[str, Sheet]:
    """The visible sheets that have values, or the chosen one."""
    import openpyxl  # It takes a while, and few tables need it.

    too_large = UdaError(
        f"{file} expands past the limit of {max_rows:,} rows, {MAX_CELLS:,} cells or "
        f"{max_bytes // 10**6} MB. Use part of it."
    )
    with zipfile.ZipFile(file) as archive:
        if sum(part.file_size for part in archive.infolist()) > max_bytes:
            raise too_large
    sheets: dict[str, Sheet] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it drops.
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            if reading.sheet and reading.sheet not in book.sheetnames:
                raise UdaError(
                    f"{reading.setting('sheet')}={reading.sheet}: {file} has only "
                    f"{some(book.sheetnames)}."
                )
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            cells = 0
            for sheet in [book[reading.sheet]] if reading.sheet else visible:
                sheet.reset_dimensions()  # Some programs declare a wrong size.
                rows, width = sheets.setdefault(sheet.title, []), 0
                for row in sheet.iter_rows(values_only=True):
                    rows.append(tuple(row))
                    width = max(width, len(row))
                    if len(rows) > max_rows or cells + len(rows) * width > MAX_CELLS:
                        raise too_large
                cells += len(rows) * width
    return {name: rows for name, rows in sheets.items() if any(map(any, rows))}


def _names_images(rows: Sheet) -> bool:
    return any(isinstance(value, str) and is_image_name(value) for row in rows for value in row)
