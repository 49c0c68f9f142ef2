"""Scores at each epoch's end, and the choice of a model by one that needs no target labels."""

import math
from typing import Any

from lightning import Callback, Trainer
from torch import Tensor

from uda.callbacks.protocols import Evaluable
from uda.callbacks.steps import ends_epoch, ends_step
from uda.evaluation.metrics import measure
from uda.evaluation.scores import Selection


class Evaluation(Callback):
    """Unless `selection` is `last`, keeps the weights of the best epoch; the later one on a tie."""

    def __init__(self, selection: Selection = "last") -> None:
        self.selection = selection
        self.best_score, self.best_step = -math.inf, 0
        self.best_weights: dict[str, Tensor] = {}

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        method: Evaluable = pl_module
        step = trainer.global_step
        if not (ends_step(trainer, batch_idx) and ends_epoch(method, step)):
            return
        method.check_finite()
        values = measure(method.data.splits, method.outputs_for)
        method.report(values, step)
        if self.selection != "last" and values[self.selection] >= self.best_score:
            self.best_score, self.best_step = values[self.selection], step
            state = method.trained_state()
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in state.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.best_score, "step": self.best_step, "weights": self.best_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.best_step = state_dict["score"], state_dict["step"]
        self.best_weights = state_dict["weights"]
