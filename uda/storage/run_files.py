"""The files of a run's folder, and reading them back."""

import csv
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from uda.errors import UdaError

Curves = dict[str, tuple[list[int], list[float]]]


class RunFiles:
    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path)
        self.config, self.identity_file = path / "config.yaml", path / "identity.json"
        self.metrics, self.predictions = path / "metrics.csv", path / "predictions.csv"
        self.last, self.model = path / "checkpoints/last.ckpt", path / "checkpoints/model.ckpt"
        self.diagnostics, self.result = path / "diagnostics.pt", path / "result.json"
        self.review, self.report = path / "review.csv", path / "report.html"

    @property
    def written_files(self) -> list[Path]:
        tables = self.metrics, self.predictions, self.review
        return [self.config, *tables, self.last, self.model, self.result]

    def curves(self) -> Curves:
        """The steps and values of each column of metrics.csv."""
        curves: Curves = defaultdict(lambda: ([], []))
        try:
            for row in csv.DictReader(self.metrics.read_text("utf-8-sig").splitlines()):
                step = int(row.pop("step"))
                for name, value in row.items():
                    if value:
                        curves[name][0].append(step)
                        curves[name][1].append(float(value))
        except (OSError, KeyError, ValueError, TypeError) as error:
            raise _damaged(self.metrics) from error
        return dict(curves)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UdaError:
    return UdaError(f"{path} is missing or damaged. Restore it, or move its run's folder away.")
