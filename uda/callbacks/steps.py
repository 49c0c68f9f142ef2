"""Where a batch lies among optimiser steps and epochs. Accumulation gives a step several."""

from collections.abc import Mapping
from typing import Any, Protocol

from lightning import Callback, Trainer
from torch import Tensor

from uda.data.batches.datamodule import PairedDataModule
from uda.data.batches.inputs import Inputs
from uda.networks.heads import Outputs


class Evaluable(Protocol):
    """What the callbacks need from a method."""

    @property
    def data(self) -> PairedDataModule: ...

    @property
    def total_steps(self) -> int: ...

    def outputs_for(self, split: str) -> Outputs: ...

    def evaluate(self, inputs: Inputs) -> Outputs: ...

    def report(self, values: Mapping[str, float], step: int) -> None: ...

    def check_finite(self) -> None: ...

    def trained_state(self) -> dict[str, Tensor]: ...


class StepPerBatch(Callback):
    """Under manual optimisation Lightning counts each optimiser's steps, and this each batch."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        loop = trainer.fit_loop.epoch_loop.manual_optimization
        vars(loop).update(_on_before_step=lambda: None, _on_after_step=lambda: None)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()


def starts_step(trainer: Trainer, batch_idx: int) -> bool:
    return batch_idx % trainer.accumulate_grad_batches == 0


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    return starts_step(trainer, batch_idx + 1)


def ends_epoch(method: Evaluable, steps_done: int) -> bool:
    return steps_done % method.data.steps_per_epoch == 0 or steps_done == method.total_steps
