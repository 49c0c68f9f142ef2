"""What a plain Trainer's `validate`, `test` and `predict` call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uda.evaluation import metrics
from uda.evaluation.scores import effective_classes, information_maximisation
from uda.methods.persistence import BackboneLike, Persistent


class Scoring(Persistent):
    """A batch is images or features, and their labels. Scores go under `val/` and `test/`."""

    def __init__(self, backbone: BackboneLike) -> None:
        super().__init__(backbone)
        self._scored: list[tuple[Tensor, Tensor]] = []

    def predict_step(self, batch: Tensor | Sequence[Tensor], *_: Any) -> Tensor:
        """Logits [b, K]."""
        return self(batch if isinstance(batch, Tensor) else batch[0]).float()

    def validation_step(self, batch: Sequence[Tensor], *_: Any) -> None:
        self._scored.append((self.predict_step(batch).cpu(), batch[1].cpu()))

    def test_step(self, batch: Sequence[Tensor], *_: Any) -> None:
        self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, stage: str) -> None:
        if not self._scored:  # A subclass has a step of its own.
            return
        (logits, labels), self._scored = map(torch.cat, zip(*self._scored, strict=True)), []
        scores = {
            "information_maximisation": information_maximisation(logits),
            "effective_classes": effective_classes(logits),
        }
        if (confusion := metrics.confusion_matrix(logits, labels)).any():
            scores["accuracy"] = metrics.accuracy(confusion)
            scores["mean_class_accuracy"] = float(metrics.class_accuracies(confusion).nanmean())
        self.log_dict({f"{stage}/{name}": value for name, value in scores.items()})
