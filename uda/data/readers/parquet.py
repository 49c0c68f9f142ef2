"""A Parquet file as a table. Images inside it, as Hugging Face keeps them, become files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uda.data.domain import Sample
from uda.data.images.formats import is_image_name
from uda.data.readers.exports import Table, as_cell
from uda.data.readers.table_files import expansion_limit, head_of, require_within_limits
from uda.errors import UdaError
from uda.storage.atomic import write_atomically
from uda.storage.cache_space import count_unpacked

MAX_BATCH_ROWS = 1024


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() == ".parquet" or head_of(file).startswith(b"PAR1\x15")


def parquet_table(file: Path, cache_dir: Path) -> tuple[Table, list[str]]:
    """And a note on where its images are unpacked, so that review.csv can name and show them."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise UdaError(
            f'{file} is a Parquet file, which needs: pip install ".[parquet]"'
        ) from error
    try:
        folder = cache_dir / "unpacked" / Sample(str(file)).content.hex()[:16] / "images"
        with pyarrow.parquet.ParquetFile(file) as table:
            header, classes = table.schema_arrow.names, _class_names(table.schema_arrow)
            body = []
            for row, record in enumerate(_records(file, table), start=1):
                cells = [
                    _cell(record[name], classes.get(name), folder / f"{row:07d}-{column}")
                    for column, name in enumerate(header)
                ]
                body.append((row, cells))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise UdaError(f"{file} is a damaged Parquet file ({reason}). Fetch it again.") from error
    if not folder.is_dir():
        return (header, body), []
    count_unpacked(folder)
    return (header, body), [f"images unpacked into {folder}"]


def _records(file: Path, table: Any) -> Iterator[dict[str, Any]]:
    groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
    declared = sum(group.total_byte_size for group in groups)
    values = (g.column(number).num_values for g in groups for number in range(g.num_columns))
    require_within_limits(file, table.metadata.num_rows, max(declared, 8 * sum(values)))
    # A repeated value is stored once, so each row alone may be as large as all that is declared.
    size = 0
    for batch in table.iter_batches(min(expansion_limit(file) // max(declared, 1), MAX_BATCH_ROWS)):
        size += batch.nbytes
        require_within_limits(file, 0, size)
        yield from batch.to_pylist()


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Hugging Face stores a label as a number, and the names of each column's in the schema."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {
        name: feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and isinstance(feature.get("names"), list)
    }


def _cell(value: Any, classes: list[str] | None, stem: Path) -> str:
    if isinstance(value, bytes):
        value = {"bytes": value}
    if isinstance(value, dict) and "bytes" in value:
        name = as_cell(value.get("path"))
        return name if value["bytes"] is None else _unpacked(value["bytes"], name, stem)
    if classes and isinstance(value, int) and 0 <= value < len(classes):
        return as_cell(classes[value])
    return as_cell(value)


def _unpacked(content: bytes, name: str, stem: Path) -> str:
    """The stored name is kept for people to see. It never chooses the folder or the decoder."""
    name = re.sub(r"[^\w.-]", "_", re.split(r"[/\\]", name)[-1])[-48:]
    path = stem.with_name(f"{stem.name}-{name if is_image_name(name) else f'{name}image.jpg'}")
    if not path.is_file() or path.stat().st_size != len(content):
        write_atomically(path, content)
    return str(path)
