"""RSDA's refresh: new pseudo-labels, and an EM fit of how far to trust them."""

from typing import Any

from lightning import Callback, Trainer

from uda.callbacks.protocols import PseudoLabelled
from uda.callbacks.steps import starts_step


class MixtureRefresh(Callback):
    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        method: PseudoLabelled = pl_module
        if stage == "fit":
            method.pseudo_labels.make_room(len(method.data.splits["target"].domain))

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        method: PseudoLabelled = pl_module
        if starts_step(trainer, batch_idx) and method.refreshes_at(step := trainer.global_step):
            method.pseudo_labels.refresh(method.outputs_for("target"))
            kept = (method.pseudo_labels.weights > 0).cpu().double().mean()
            method.report({"pseudo_labels_kept": float(kept)}, step)
