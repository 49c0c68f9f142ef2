"""Signals that ask a run to stop, heeded by every rank at the end of the same step."""

from typing import Any

import torch
import torch.distributed as dist
from lightning import Trainer

from uda.callbacks.ordering import Observer
from uda.errors import Stopped
from uda.signals import REQUEUE_SIGNALS, handle


class StopOnSignal(Observer):
    def __init__(self) -> None:
        self._signal = 0
        self._group: Any = None

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.world_size > 1 and dist.get_backend() != "gloo":
            self._group = dist.new_group(backend="gloo")  # So that agreeing never waits for a GPU.

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        # In place of Lightning's handler, which exits 0 without saving. Its teardown undoes this.
        handle(self._flag)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if stop := self._agreed(trainer, self._signal)[0]:
            raise Stopped(self._signal or stop)

    def on_fit_end(self, *_: Any) -> None:
        if self._signal:
            raise Stopped(self._signal)

    def _agreed(self, trainer: Trainer, *values: int) -> list[int]:
        """The largest of each value over all ranks."""
        if trainer.world_size == 1:
            return list(values)
        dist.all_reduce(flags := torch.tensor(values), dist.ReduceOp.MAX, self._group)
        return flags.tolist()

    def _flag(self, number: int) -> None:
        """Slurm follows its notice with SIGTERM; only the notice requeues, so it stays."""
        if self._signal not in REQUEUE_SIGNALS:
            self._signal = number
