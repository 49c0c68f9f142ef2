"""The order of the work that ends a step: whatever changes state, then whatever reads it."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping

from uda.callbacks.refresh import Refresh


class Observer(Callback):
    """Its `on_train_batch_end` follows that of other callbacks, and the method's own."""


def arrange_callbacks(trainer: Trainer) -> None:
    """Add the method's own, and put observers last but for Lightning's, which may read scores."""

    def turn(callback: Callback) -> int:
        kinds: tuple[Any, ...] = _MethodsTurn, Observer, (Checkpoint, EarlyStopping)
        return next((n for n, kind in enumerate(kinds, 1) if isinstance(callback, kind)), 0)

    given: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    others = [callback for callback in given if type(callback) not in (Refresh, _MethodsTurn)]
    given[:] = sorted([*others, Refresh(), _MethodsTurn()], key=turn)


class _MethodsTurn(Callback):
    """Calls the method's `on_train_batch_end`, in place of Lightning, which would call it last."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vars(pl_module)["on_train_batch_end"] = None  # Lightning skips a hook that it cannot call.

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *arguments: Any) -> None:
        type(pl_module).on_train_batch_end(pl_module, *arguments)
        pl_module.forget_outputs()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vars(pl_module).pop("on_train_batch_end", None)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, _: BaseException) -> None:
        self.on_train_end(trainer, pl_module)
