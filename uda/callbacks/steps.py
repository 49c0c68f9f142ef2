"""Where a batch lies among optimiser steps and epochs. Accumulation gives a step several."""

from lightning import Trainer

from uda.callbacks.protocols import Evaluable


def starts_step(trainer: Trainer, batch_idx: int) -> bool:
    return batch_idx % trainer.accumulate_grad_batches == 0


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    return starts_step(trainer, batch_idx + 1)


def ends_epoch(method: Evaluable, steps_done: int) -> bool:
    return steps_done % method.data.steps_per_epoch == 0 or steps_done == method.total_steps
