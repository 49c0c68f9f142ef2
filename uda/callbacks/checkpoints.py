"""When to save: by the clock, when a signal asks the run to stop, and at the end."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Trainer

from uda.callbacks.steps import Evaluable, ends_epoch, ends_step
from uda.callbacks.stopping import StopOnSignal
from uda.errors import Stopped
from uda.messages import log
from uda.signals import TIME_UP


class Checkpoints(StopOnSignal):
    """Must come after `Evaluation`, whose choice it saves. `write_log` also ends each epoch.

    The run has been under way since `started`, and stops at the `deadline`, by the monotonic clock.
    """

    def __init__(
        self,
        path: Path,
        seconds: float,
        identity: dict[str, Any],
        write_log: Callable[[], None],
        started: float = 0,
        deadline: float = math.inf,
    ) -> None:
        super().__init__()
        self.path, self.seconds, self.started, self.deadline = path, seconds, started, deadline
        self.identity, self.write_log = identity, write_log
        self._saved_at, self._saved_step = time.monotonic(), 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not ends_step(trainer, batch_idx):
            return
        is_due = time.monotonic() - self._saved_at >= self.seconds
        is_late = time.monotonic() >= self.deadline and trainer.global_step < pl_module.total_steps
        stop, due = self._agreed(trainer, self._signal or TIME_UP * is_late, int(is_due))
        if stop or due:
            self._save(trainer, pl_module)
        elif ends_epoch(pl_module, trainer.global_step):
            self.write_log()
        if stop:
            log.warning(
                f"Saved at step {trainer.global_step}. The same command resumes from there."
            )
            raise Stopped(self._signal or stop)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.global_step > self._saved_step or trainer.should_stop:
            self._save(trainer, pl_module)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint |= {"identity": self.identity, "precision": trainer.precision}
        checkpoint |= {"seconds": time.monotonic() - self.started, "has_ended": trainer.should_stop}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]
    ) -> None:
        trainer.should_stop = checkpoint.get("has_ended", False)

    def _save(self, trainer: Trainer, method: Evaluable) -> None:
        method.check_finite()
        trainer.save_checkpoint(self.path, weights_only=False)
        self.write_log()
        self._saved_at, self._saved_step = time.monotonic(), trainer.global_step
