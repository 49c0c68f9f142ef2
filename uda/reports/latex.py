"""A table for a paper: captioned, in blocks by backbone, with each block's best in bold."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tabulate import LATEX_ESCAPE_RULES

from uda.reports.cells import Cell, Table

ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | {"±": r"$\pm$", "−": "$-$", "|": r"\textbar{}"})
IN_HEADINGS = "Backbone", "Selection", "Seeds", "Source"
UNRANKED = "Gain", "Gain interval", "Oracle mean", "Mean over classes"
SELECTIONS = {"last": "the last step", "oracle": "the oracle", "unknown": "an unstated rule"}

Row = dict[str, str]


def as_latex(table: Table) -> str:
    """Needs the booktabs package. With graphicx too, a wide table shrinks to fit."""
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    has_blocks = "Seeds" in table.header  # A ranking is in an order of its own.
    columns = [name for name in table.header if not (has_blocks and name in IN_HEADINGS)]
    body = _blocks(rows, columns) if has_blocks else [r"\midrule", *_lines(rows, columns)]
    caption = [f"{table.title}.", *(_setting(rows) if has_blocks else ()), table.note]
    lines = (
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_text(' '.join(caption))}}}",
        rf"\label{{tab:{re.sub(r'[^a-z0-9]+', '-', table.title.lower()).strip('-')}}}",
        r"\smallskip",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * (len(columns) - 1)}}}",
        r"\toprule",
        _line([_heading(name, name in table.tasks) for name in columns]),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    )
    return "\n".join(lines) + "\n"


def _heading(name: str, is_task: bool) -> str:
    return r"$\rightarrow$".join(
        map(_text, name.split("-") if is_task and name.count("-") == 1 else [name])
    )


def _setting(rows: Sequence[Row]) -> list[str]:
    ours = [row for row in rows if row["Seeds"]]
    backbones = "; ".join(dict.fromkeys(row["Backbone"] for row in ours))
    counts = sorted({int(count) for row in ours for count in row["Seeds"].split("/")} - {0})
    rules = dict.fromkeys(SELECTIONS.get(row["Selection"], row["Selection"]) for row in ours)
    return [
        f"Backbone: {backbones}.",
        f"Seeds: {' or '.join(map(str, counts))}.",
        f"Selection: {' or '.join(rules)}.",
        "Bold marks the best of our rows in a block.",
    ]


def _blocks(rows: Sequence[Row], columns: list[str]) -> Iterator[str]:
    blocks = defaultdict(list)
    for row in rows:
        rule = SELECTIONS.get(row["Selection"], row["Selection"])
        source = "" if row["Seeds"] else f"; published ({row['Source']})"
        blocks[f"{row['Backbone']}; selected by {rule}{source}"].append(row)
    for heading, own in blocks.items():
        yield r"\midrule"
        yield rf"\multicolumn{{{len(columns)}}}{{l}}{{\emph{{{_text(heading)}}}}} \\"
        yield from _lines(own, columns, [name for name in columns if name not in UNRANKED])


def _lines(rows: Sequence[Row], columns: list[str], ranked: Sequence[str] = ()) -> Iterator[str]:
    scores = {name: [_score(row[name]) for row in rows] for name in ranked}
    best = {name: max(own) for name, own in scores.items() if sum(s >= 0 for s in own) > 1}
    for row in rows:
        cells = ((_text(row[n]), n in best and _score(row[n]) == best[n]) for n in columns)
        yield _line([rf"\textbf{{{text}}}" if is_best else text for text, is_best in cells])


def _score(cell: str) -> float:
    """As printed, so that a tie on the page is a tie. Only our own figures compete."""
    return round(cell.numbers[""], 1) if isinstance(cell, Cell) else -1


def _line(cells: Sequence[str]) -> str:
    """The braces keep a leading [ or * from being read as an option of the line above."""
    guard = "{}" if cells[0].startswith(("[", "*")) else ""
    return guard + " & ".join(cells) + r" \\"


def _text(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)
