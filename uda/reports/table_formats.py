"""A table as terminal text, Markdown and CSV rows."""

import re
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from uda.reports.cells import Cell, Table


def as_text(table: Table) -> str:
    body = tabulate(table.rows, table.header, disable_numparse=True)
    return f"{table.title}\n\n{body}\n\n{table.note}\n"


def as_markdown(table: Table) -> str:
    header, *rows = ([_markdown(cell) for cell in row] for row in (table.header, *table.rows))
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return f"### {_markdown(table.title)}\n\n" + "\n".join(lines) + f"\n\n{table.note}\n"


def as_csv_rows(tables: Sequence[Table]) -> tuple[list[str], Iterator[list[object]]]:
    """All tables under one header. A deviation has its own column, so cells are numbers."""
    records = []
    for table in tables:
        for row in table.rows:
            record: dict[str, object] = {"Table": table.title}
            for name, cell in zip(table.header, row, strict=True):
                values = cell.numbers if isinstance(cell, Cell) else {"": cell}
                record |= {name + suffix: value for suffix, value in values.items()}
            records.append(record)
    header = list(dict.fromkeys(name for record in records for name in record))
    return header, ([record.get(name, "") for name in header] for record in records)


def _markdown(text: str) -> str:
    """An underscore within a word is left alone, since Markdown leaves it alone too."""
    return re.sub(r"[\\`*|<>\[\]&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
