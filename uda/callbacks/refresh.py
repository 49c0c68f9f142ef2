"""Work on whole domains between two steps. What it computes belongs in the method's buffers."""

from typing import Any

from lightning import Callback, Trainer

from uda.callbacks.steps import starts_step


class Refresh(Callback):
    """Calls `refresh` before each step that `is_due`. One that is given to the Trainer takes the
    place of the method's own."""

    def is_due(self, method: Any, step: int) -> bool:
        return method.refreshes_at(step)

    def refresh(self, method: Any, step: int) -> None:
        method.refresh()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        if starts_step(trainer, batch_idx) and self.is_due(pl_module, trainer.global_step):
            self.refresh(pl_module, trainer.global_step)


class NoRefresh(Refresh):
    """Leaves the work to a callback that keeps its own time."""

    def is_due(self, method: Any, step: int) -> bool:
        return False


class MixtureRefresh(Refresh):
    """RSDA's: new `pseudo_labels`, and an EM fit of how far to trust them."""

    def refresh(self, method: Any, step: int) -> None:
        method.pseudo_labels.refresh(method.outputs_for("target"))
        kept = (method.pseudo_labels.weights > 0).cpu().double().mean()
        method.report({"pseudo_labels_kept": float(kept)}, step)


class AnchorRefresh(Refresh):
    """DRMEA's: new `anchors` for each epoch, from the last one's batches or at first a pass."""

    def is_due(self, method: Any, step: int) -> bool:
        return step % method.data.steps_per_epoch == 0

    def refresh(self, method: Any, step: int) -> None:
        if step == 0:
            layers = method.outputs_for("source").layers
            for anchors, features in zip(method.anchors, layers, strict=True):
                anchors.observe(features, method.data.splits["source"].labels)
        seen = (method.anchors[0].counts > 0).sum()
        for anchors in method.anchors:
            anchors.refresh()
        method.report({"anchors_refreshed": float(seen)}, step)
