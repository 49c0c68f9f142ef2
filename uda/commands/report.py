"""`uda report`."""

import os
from pathlib import Path
from typing import Literal

from uda.commands.parsing.options import parse_options, with_folder_as
from uda.errors import UdaError
from uda.reports.latex import as_latex
from uda.reports.page import picture
from uda.reports.records import find_runs
from uda.reports.sweep_figures import sweep_figures
from uda.reports.table_formats import as_csv_rows, as_markdown, as_text
from uda.reports.tables import build_tables
from uda.runs.config.fields import Group, Place
from uda.storage.csv_files import csv_bytes
from uda.storage.overwriting import refuse_writing_among_images, write_beside_the_users
from uda.storage.run_files import RunFiles


class ReportOptions(Group):
    runs: Place = Path("runs")
    output: Place | None = None
    published: bool = True
    choose: str | None = None
    tsne: str | None = None
    format: Literal["png", "pdf", "svg"] = "png"


def run(arguments: list[str]) -> None:
    options = parse_options(with_folder_as("runs", arguments), ReportOptions)
    if not os.path.isdir(options.runs):
        raise UdaError(
            f"{options.runs} is not a folder. Give a run's, or one that holds many runs."
        )
    if RunFiles(options.runs).identity_file.exists():
        if options.choose:
            raise UdaError(f"{options.runs} is one run. Give choose= a folder that holds many.")
        from uda.reports.files import write_report  # It needs torch, which tables do not.

        page = write_report(options.runs, options.output, options.format)
        print(f"Wrote {page} and {page.parent / 'figures'}")
    else:
        _tabulate(options, options.output or options.runs)


def _tabulate(options: ReportOptions, output: Path) -> None:
    records, others = find_runs(options.runs)
    left_out = "".join(f"- {line}\n" for line in others)
    if not records:
        raise UdaError(f"No finished run under {options.runs}.\n{left_out}".strip())
    if options.output:
        refuse_writing_among_images(output, (RunFiles(record.folder) for record in records))
    tables = build_tables(records, options.published, options.choose)
    ending = [f"Not in the tables:\n\n{left_out}"] if others else []
    print("\n".join([*map(as_text, tables), *ending]))
    files: dict[str, bytes | str] = {
        "results.md": "\n".join([*map(as_markdown, tables), *ending]),
        "results.csv": csv_bytes(*as_csv_rows(tables)),
        "results.tex": "\n".join(map(as_latex, tables)),
    }
    figures = sweep_figures(records, options.choose)
    if options.tsne:
        from uda.reports.files import compare_features

        figures["tsne"] = compare_features(options.runs, options.tsne)
    files |= {
        f"{name}.{options.format}": picture(own, options.format) for name, own in figures.items()
    }
    write_beside_the_users(output, files)
    print(f"Wrote {', '.join(files)} in {output}")
