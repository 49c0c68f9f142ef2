"""metrics.csv, kept in the checkpoint so that a resumed run has each row exactly once."""

from collections.abc import Mapping
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import Logger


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

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
