"""metrics.csv, kept in the checkpoint so that a resumed run has each row exactly once."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import Logger

from uda.files import write_atomically


class History(Logger, Callback):
    """A logger with one row per step; a callback only in order to be checkpointed."""

    name, version = "history", 0

    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[int, dict[str, float]] = {}

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {}).update(metrics)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """config.yaml holds them."""

    def write(self, path: Path) -> None:
        columns = sorted({name for row in self.rows.values() for name in row} - {"epoch"})
        text = io.StringIO()
        writer = csv.DictWriter(text, ["step", "epoch", *columns], lineterminator="\n")
        writer.writeheader()
        writer.writerows({"step": step} | row for step, row in self.rows.items())
        write_atomically(path, text.getvalue())

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
