"""The papers' figures, as rows below ours."""

import csv
from collections import defaultdict
from importlib.resources import files

from uda.reports.cells import Table

TITLES = {
    "office31": "Office-31",
    "office_home": "Office-Home",
    "imageclef": "ImageCLEF-DA",
    "visda": "VisDA-2017",
    "pacs": "PACS",
    "office_caltech": "Office-Caltech",
    "domainnet": "DomainNet",
}


def published_tasks(benchmark: str) -> list[str]:
    """In the papers' order."""
    return [task for task in next(iter(_rows(benchmark).values()), {}) if task != "mean"]


def with_published(table: Table, benchmark: str) -> Table:
    if not (paper := _rows(benchmark)):
        return table
    rows = [[*row, "ours"] for row in table.rows]
    for (method, backbone, selection, source), values in paper.items():
        cells = (values.get("mean" if name == "Mean" else name, "") for name in table.header[4:])
        rule = "oracle" if "target labels" in selection else selection
        rows.append([method, backbone, rule, "", *cells, source])
    return table._replace(header=[*table.header, "Source"], rows=rows)


def _rows(benchmark: str) -> dict[tuple[str, ...], dict[str, str]]:
    text = files("uda.reports").joinpath("assets/published.csv").read_text("utf-8")
    rows: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for row in csv.DictReader(text.splitlines()):
        if row["dataset"] == benchmark:
            key = row["method"], row["backbone"], row["selection"], row["source"]
            rows[key][row["task"].replace("->", "-")] = row["accuracy"]
    return dict(sorted(rows.items(), key=lambda item: item[0][3]))
