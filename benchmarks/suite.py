"""Runs on the stress suite's folders, made as a user would and scored afterwards."""

import argparse
import csv
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from stress_domains import images_in, write_domains
from tabulate import tabulate

import uda
from uda.commands.processes.tuning import tune_process
from uda.storage.run_files import RunFiles, read_json


class Outcome(NamedTuple):
    files: RunFiles

    @property
    def result(self) -> dict[str, Any]:
        return read_json(self.files.result)

    @property
    def rows(self) -> list[dict[str, str]]:
        return read_rows(self.files.predictions)

    def accuracy(self, leaving_out: Sequence[str] = ()) -> float:
        rows = [row for row in self.rows if row["path"] not in leaving_out]
        return 100 * sum(map(is_right, rows)) / len(rows)


class Suite(NamedTuple):
    data: Path
    output: Path
    recipe: str
    embedding: str = "float32"

    @classmethod
    def from_command_line(cls, description: str | None) -> "Suite":
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path, help="holds office31, digits, aerial and cells")
        parser.add_argument("output", type=Path, help="for the suite's folders and its runs")
        parser.add_argument("recipe", choices=["quick", "best"])
        parser.add_argument("--embedding", default="float32", help="give each its own output")
        options = parser.parse_args()
        suite = cls(
            options.data.absolute(), options.output.absolute(), options.recipe, options.embedding
        )
        write_domains(suite.data, suite.output / "domains")
        tune_process()
        return suite

    def folder(self, domain: str) -> Path:
        return self.output / "domains" / domain

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Path:
        (path := self.output / "lists" / self.recipe / f"{name}.csv").parent.mkdir(
            parents=True, exist_ok=True
        )
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return path

    def unlabelled(self, domain: str) -> Path:
        return self.table(domain, ["path"], zip(images_in(self.folder(domain))))

    def run(
        self, name: str, source: Any, target: Path, keep_model: bool = False, **settings: Any
    ) -> Outcome:
        """A finished run is not made again. Its checkpoints are large, and seldom needed."""
        files = RunFiles(self.output / "runs" / self.recipe / name)
        if not files.result.exists():
            settings |= {"run_dir": files.path, "report": False, "embedding": self.embedding}
            uda.adapt(source, target, experiment=self.recipe, settings=settings)
            if not keep_model:
                shutil.rmtree(files.model.parent)
        return Outcome(files)


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def true_class(path: str | Path) -> str:
    return Path(path).parent.name


def is_right(row: dict[str, str]) -> bool:
    return row["prediction"] == true_class(row["path"])


def show(rows: Sequence[dict[str, Any]]) -> None:
    print(tabulate(rows, "keys", "github", floatfmt=".1f"), end="\n\n", flush=True)


def show_with_mean(rows: list[dict[str, Any]]) -> None:
    numbers = {name for row in rows for name, value in row.items() if isinstance(value, float)}
    means = {name: fmean(row[name] for row in rows if name in row) for name in numbers}
    show([*rows, {"Case": "Mean"} | means])
