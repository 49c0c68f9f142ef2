"""The order of a step's work: the refresh, whatever else changes state, then whatever reads it."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping

from uda.callbacks.refresh import Refresh
from uda.callbacks.steps import StepPerBatch


class Observer(Callback):
    """Its `on_train_batch_end` follows that of other callbacks, and the method's own."""


def arrange_callbacks(trainer: Trainer, method: Any) -> None:
    """A `Refresh` that the Trainer was given takes the place of the method's own.

    Observers come last, but for Lightning's checkpoints and stopping, which may read scores.
    """

    def turn(callback: Callback) -> int:
        kinds: dict[Any, int] = {StepPerBatch: -2, Refresh: -1, _MethodsTurn: 1, Observer: 2}
        kinds[Checkpoint | EarlyStopping] = 3
        return next((n for kind, n in kinds.items() if isinstance(callback, kind)), 0)

    given: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    others = [one for one in given if type(one) not in (Refresh, StepPerBatch, _MethodsTurn)]
    brought = method.configure_callbacks() or []
    own = {type(one) for one in ([brought] if isinstance(brought, Callback) else brought)}
    if any(isinstance(one, Refresh) and type(one) not in own for one in others):
        others = [one for one in others if not (isinstance(one, Refresh) and type(one) in own)]
    else:
        others.append(Refresh())
    others += [] if method.automatic_optimization else [StepPerBatch()]
    given[:] = sorted([*others, _MethodsTurn()], key=turn)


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
