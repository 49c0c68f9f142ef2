"""When to save: at each epoch's end, on a timer, and when a signal asks the run to stop."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Trainer

from uda.callbacks.protocols import Evaluable
from uda.callbacks.steps import ends_epoch, ends_step
from uda.callbacks.stopping import StopOnSignal
from uda.errors import Stopped

log = logging.getLogger(__name__)


class Checkpoints(StopOnSignal):
    """Must come after `Evaluation`, whose choice it saves."""

    def __init__(
        self, path: Path, seconds: float, identity: dict[str, Any], after_save: Callable[[], None]
    ) -> None:
        super().__init__()
        self.path, self.seconds = path, seconds
        self.identity, self.after_save = identity, after_save
        self._saved_at = time.monotonic()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        method: Evaluable = pl_module
        if not ends_step(trainer, batch_idx):
            return
        is_due = time.monotonic() - self._saved_at >= self.seconds
        stop, due = self._agreed(trainer, self._signal, int(is_due))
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
