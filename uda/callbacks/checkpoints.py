"""When to save: at each epoch's end, on a timer, and when a signal asks the run to stop."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import Callback, Trainer

from uda.callbacks.protocols import Evaluable
from uda.callbacks.steps import ends_epoch, ends_step
from uda.errors import Stopped

log = logging.getLogger(__name__)

# submitit announces a preemption or a time limit with SIGUSR2.
STOP_SIGNALS = [getattr(signal, s) for s in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, s)]


class Checkpoints(Callback):
    """Must come after every callback that changes state at the end of a step."""

    def __init__(
        self, path: Path, seconds: float, identity: dict[str, Any], after_save: Callable[[], None]
    ) -> None:
        self.path, self.seconds, self.identity, self.after_save = (
            path,
            seconds,
            identity,
            after_save,
        )
        self._signal, self._saved_at = 0, 0.0
        self._group: Any = None

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.world_size > 1 and dist.get_backend() != "gloo":
            self._group = dist.new_group(backend="gloo")  # So that agreeing never waits for a GPU.
        self._saved_at = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        # In place of Lightning's handler, which exits 0 without saving. Its teardown undoes this.
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._flag)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        method: Evaluable = pl_module
        if not ends_step(trainer, batch_idx):
            return
        stop, due = self._signal, int(time.monotonic() - self._saved_at >= self.seconds)
        if trainer.world_size > 1:
            flags = torch.tensor([stop, due])
            dist.all_reduce(flags, dist.ReduceOp.MAX, self._group)
            stop, due = flags.tolist()
        if stop or due or ends_epoch(method, trainer.global_step):
            method.check_finite()
            trainer.save_checkpoint(self.path, weights_only=False)
            self.after_save()
            self._saved_at = time.monotonic()
        if stop:
            log.warning(
                f"Saved at step {trainer.global_step}. The same command resumes from there."
            )
            raise Stopped(self._signal or stop)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["identity"] = self.identity

    def on_fit_end(self, *_: Any) -> None:
        if self._signal:
            raise Stopped(self._signal)

    def _flag(self, number: int, frame: Any) -> None:
        """Slurm follows SIGUSR2 with SIGTERM; only the former leads to a requeue, so it stays."""
        if self._signal != getattr(signal, "SIGUSR2", None):
            self._signal = number
