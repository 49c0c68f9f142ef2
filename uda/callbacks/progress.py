"""One progress bar for the whole run, whose estimate is the one that a user wants."""

from typing import Any

from lightning import Trainer

from uda.callbacks.ordering import Observer
from uda.progress import progress_bar

SHOWN = {"loss/total": "loss", "target_accuracy": "target", "source_validation_accuracy": "source"}


class Progress(Observer):
    bar: Any = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        title, steps = pl_module.title_with_terms, pl_module.total_steps
        self.bar = progress_bar(title, steps, "step", trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.bar.update(trainer.global_step - self.bar.n):
            values = trainer.callback_metrics
            self.bar.set_postfix({SHOWN[k]: f"{values[k]:.3f}" for k in SHOWN if k in values})

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
