"""Self-training's one refresh: label the target before the first step."""

from typing import Any

from lightning import Callback, Trainer

from uda.callbacks.protocols import SelfLabelled


class LabelTarget(Callback):
    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        method: SelfLabelled = pl_module
        if stage == "fit":
            images = len(method.data.splits["target"].domain)
            method.guesses = method.guesses.new_zeros(images)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        method: SelfLabelled = pl_module
        if trainer.global_step == 0:
            method.guesses.copy_(method.guess_target_classes())
