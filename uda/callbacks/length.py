"""The length of a training, which its schedules need before it is over."""

import math
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Timer

from uda.errors import UdaError

UNKNOWN_YET = 10**9
MEASURED_SHARE = 0.1


class LengthByClock(Callback):
    """With `max_time` alone, the pace of its first tenth sets `max_steps`."""

    def __init__(self, timer: Timer) -> None:
        self.timer = timer

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.max_steps == -1:
            past, left = self.timer.time_elapsed(), self.timer.time_remaining() or 0
            share = trainer.strategy.broadcast(past / max(past + left, past, 1e-9))
            if share >= MEASURED_SHARE and trainer.global_step:
                trainer.fit_loop.epoch_loop.max_steps = math.ceil(trainer.global_step / share)


def length_of(trainer: Trainer) -> int:
    return int(min(trainer.estimated_stepping_batches, UNKNOWN_YET))


def give_a_length(trainer: Trainer) -> None:
    given: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    if trainer.max_epochs == trainer.max_steps == -1:
        timers = [
            one for one in given if isinstance(one, Timer) and one.time_remaining() is not None
        ]
        if not timers:
            raise UdaError("The schedules need a length. Set max_steps, max_epochs or max_time.")
        given.append(LengthByClock(timers[0]))
