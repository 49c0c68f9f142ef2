"""DRMEA's refresh: new source means at the start of each epoch."""

from typing import Any

from lightning import Callback, Trainer

from uda.callbacks.protocols import Anchored
from uda.callbacks.steps import starts_step


class AnchorRefresh(Callback):
    """The first anchors come from a pass over the source, later ones from an epoch's batches."""

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        method: Anchored = pl_module
        step = trainer.global_step
        if step % method.data.steps_per_epoch or not starts_step(trainer, batch_idx):
            return
        if step == 0:
            labels, layers = (
                method.data.splits["source"].labels,
                method.outputs_for("source").layers,
            )
            for anchors, features in zip(method.anchors, layers, strict=True):
                anchors.observe(features, labels)
        seen = (method.anchors[0].counts > 0).sum()
        for anchors in method.anchors:
            anchors.refresh()
        method.report({"anchors_refreshed": float(seen)}, step)
