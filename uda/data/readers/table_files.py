"""From a table's file to its lines and cells, whatever its encoding and separator."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import CharsetMatch, from_bytes

from uda.data.images.formats import EXTENSIONS, is_image_name
from uda.data.readers.options import Reading
from uda.data.readers.workbooks import is_workbook, workbook_lines
from uda.errors import UdaError

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_EXPANSION = 10
FROM_VIDEO = "Write its frames as images, as with: ffmpeg -i VIDEO -r 1 FOLDER/%05d.jpg"
AS_NPZ = "Save features with numpy.savez(file, features=..., labels=...), as an .npz file."
SEPARATORS = ",;\t|"
EXTENSION = rf"\.(?:{'|'.join(EXTENSIONS)})"
MENTIONS_IMAGE = re.compile(rf"{EXTENSION}\b", re.IGNORECASE)

# zip, gzip, bzip2, xz, 7z, rar, zstd and tar, by their first bytes.
_ARCHIVE = re.compile(
    rb"PK\x03\x04|\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]",
    re.DOTALL,
)
_ARRAYS = ".npy", ".pt", ".pth", ".pkl", ".pickle", ".h5", ".hdf5", ".safetensors"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


class Text(NamedTuple):
    """`notes` say how it was read, where that is not plain UTF-8."""

    lines: list[str]
    notes: list[str]


def read_text(file: Path, reading: Reading = Reading()) -> Text:
    """A workbook's sheet comes as the lines of a CSV file."""
    head = head_of(file)
    if is_workbook(file, head):
        lines, sheet = workbook_lines(file, reading, MAX_ROWS, MAX_BYTES)
        return Text(lines, [f"the sheet {sheet}"])
    if head.startswith(_OLD_OFFICE) or file.suffix.lower() in (".ods", ".numbers", ".xlsb"):
        raise UdaError(
            f"{file} is a spreadsheet of another kind, or has a password. Save it as .xlsx with "
            "no password, or as “CSV UTF-8”."
        )
    if is_video(file.suffix):
        raise UdaError(f"{file} is a video, and uda reads images. {FROM_VIDEO}")
    if file.suffix.lower() in _ARRAYS:
        raise UdaError(f"{file} holds arrays, in a form that uda does not read. {AS_NPZ}")
    if _ARCHIVE.match(head):
        raise UdaError(f"{file} is an archive. Unpack it, and give the folder or table inside.")
    too_long = UdaError(
        f"{file} is past the limit of {MAX_ROWS:,} rows or {MAX_BYTES // 10**6} MB. Use part of it."
    )
    if file.stat().st_size > MAX_BYTES:
        raise too_long
    match = _decoded(file, reading)
    if max(map((text := str(match)).count, "\r\n")) > MAX_ROWS:
        raise too_long
    note = f"text read as {match.encoding.replace('_', '-')}"
    if not match.byte_order_mark:
        note += f" ({reading.setting('encoding')}=NAME sets another)"
    notes = [] if "utf_8" in match.could_be_from_charset else [note]
    return Text(io.StringIO(text, newline="").readlines(), notes)


def is_video(suffix: str) -> bool:
    return bool(re.fullmatch(r"\.(mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|mts)", suffix.lower()))


def expansion_limit(file: Path) -> int:
    """The bytes that a compressed file may hold."""
    return max(MAX_BYTES, MAX_EXPANSION * file.stat().st_size)


def require_within_limits(
    file: Path, rows: int, size: int, remedy: str = "Use part of it."
) -> None:
    """`size` is the bytes that it expands to."""
    if rows > MAX_ROWS or size > expansion_limit(file):
        raise UdaError(
            f"{file} expands past the limit of {MAX_ROWS:,} rows or "
            f"{expansion_limit(file) // 10**6:,} MB. {remedy}"
        )


def head_of(file: Path, size: int = 512) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(size)
    except OSError as error:
        raise UdaError(f"Cannot read {file}: {error.strerror}.") from error


def _decoded(file: Path, reading: Reading) -> CharsetMatch:
    """The encodings that Excel saves in, or the user's own in place of its code page."""
    own = reading.encoding
    allowed = [own, "utf_8", "utf_16"] if own else ["utf_8", "utf_16", "cp1252"]
    # The library ranks by likeness to prose, which a short table lacks, so the order is fixed.
    matches = from_bytes(
        file.read_bytes(), cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise UdaError(
            f"{file} is not a table in UTF-8, UTF-16 or {own or 'cp1252'}. If it is one, name its "
            f"encoding, as in {reading.setting('encoding')}=cp1250."
        )
    return min(
        matches, key=lambda m: (not m.byte_order_mark, allowed[0] not in m.could_be_from_charset)
    )


def separators_of(header: str) -> list[str]:
    """What may separate the cells of this line, the likeliest first."""
    return sorted(SEPARATORS, key=header.count, reverse=True)


def read_cells(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and trimmed cells, without empty rows."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    before = 0
    for cells in reader:
        if reader.line_num > before + 1:
            is_last = reader.line_num == len(lines) - start
            is_open = is_last and "".join(lines[start + before :]).count('"') % 2
            if is_open or any(map(_swallows_rows, cells)):
                raise csv.Error(f"a quote opened on line {start + before + 1} swallows later rows")
        before = reader.line_num
        if any(cell.strip() for cell in cells):
            yield start + before, [cell.strip() for cell in cells]


def _swallows_rows(cell: str) -> bool:
    """Whether its later lines name images, and it is not just one path with a line break."""
    _, *later = re.split(r"[\r\n]", cell)
    is_one_path = is_image_name(cell) and len(MENTIONS_IMAGE.findall(cell)) == 1
    return not is_one_path and any(map(MENTIONS_IMAGE.search, later))
