"""Scores at each epoch's end, and the choice of a model by one that needs no target labels."""

import functools
import math
from typing import Any

from lightning import Trainer
from torch import Tensor

from uda.callbacks.ordering import Observer
from uda.callbacks.steps import Evaluable, ends_epoch, ends_step
from uda.choices import Selection
from uda.evaluation.metrics import measure
from uda.evaluation.scores import MAX_CLUSTERS

MIN_ROWS, MAX_ROWS, MAX_LOGITS = 5_000, 100_000, 10_000_000


class Evaluation(Observer):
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
        values = self._measure(method, is_last=step >= method.total_steps)
        method.report(values, step)
        if self.selection != "last" and values[self.selection] >= self.best_score:
            self.best_score, self.best_step = values[self.selection], step
            state = method.trained_state()
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in state.items()}

    def _measure(self, method: Evaluable, is_last: bool) -> dict[str, float]:
        """A large run's epochs are scored on a sample, unless a score is to choose among them."""
        splits, classes = method.data.splits, len(method.data.classes)
        clusters = classes <= MAX_CLUSTERS or self.selection == "cluster_ami"
        most = max(MIN_ROWS, min(MAX_ROWS, MAX_LOGITS // classes))
        if is_last or self.selection != "last" or len(splits["target"].labels) <= most:
            return measure(splits, method.outputs_for, clusters)
        sampled = {name: split.sampled(most) for name, split in splits.items() if name != "source"}
        outputs_for = functools.cache(lambda name: method.evaluate(sampled[name].inputs))
        return measure(sampled, outputs_for, clusters)

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.best_score, "step": self.best_step, "weights": self.best_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.best_step = state_dict["score"], state_dict["step"]
        self.best_weights = state_dict["weights"]
