"""metrics.csv, kept in the checkpoint so that a resumed run has each row exactly once."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import Logger

from uda.errors import UdaError
from uda.messages import log
from uda.storage.atomic import write_atomically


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

    def write(self, path: Path, is_final: bool = False) -> None:
        columns = sorted({name for row in self.rows.values() for name in row} - {"epoch"})
        text = io.StringIO()
        writer = csv.DictWriter(text, ["step", "epoch", *columns], lineterminator="\n")
        writer.writeheader()
        writer.writerows({"step": step} | row for step, row in self.rows.items())
        try:
            write_atomically(path, text.getvalue())
        except UdaError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            # Windows replaces no file that is open, as a log that someone watches is.
            try:
                path.write_bytes(text.getvalue().encode())
            except OSError:
                message = f"Cannot write {path}. If another program has it open, close it."
                if is_final:
                    raise UdaError(f"{message} The same command then finishes the run.") from error
                log.warning(f"{message} Training goes on, and no row is lost.")

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
