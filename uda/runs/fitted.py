"""What a learner gives back, whether it has fitted the recipe or trained a method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from uda.data.batches.splits import Split
from uda.evaluation import metrics
from uda.functional.statistics import Statistics
from uda.networks.heads import Outputs
from uda.networks.saved_model import SavedModel
from uda.recipe.findings import Findings
from uda.recipe.suspects import Suspects

OutputsFor = Callable[[str], Outputs]


@dataclass
class Fitted:
    """`source` holds the model's outputs on some of the source, and their labels.

    `comparison` gives source only's scores and target classes [n]. `review` are the target's rows
    to ask about. `columns` [n] join predictions.csv, and `diagnosed` is what the method diagnoses.
    `logged` are the rows of metrics.csv by step. It was to take `steps`, whenever it stopped.
    `traded` compares a student with its teacher.
    """

    model: SavedModel
    statistics: Mapping[str, Statistics]
    splits: Mapping[str, Split]
    outputs_for: OutputsFor
    source: tuple[Outputs, Tensor] | None
    source_accuracy: float | None
    comparison: Callable[[], tuple[dict[str, Any], Tensor] | None]
    findings: Findings
    review: list[int]
    suspects: Suspects | None
    columns: dict[str, Tensor] = field(default_factory=dict)
    diagnosed: dict[str, Any] = field(default_factory=dict)
    logged: dict[int, dict[str, float]] = field(default_factory=dict)
    traded: dict[str, Any] | None = None
    steps: int = 0
    selected_step: int = 0
    precision: str = "32-true"

    def source_sample(self) -> tuple[Outputs, Tensor]:
        target = self.outputs_for("target")
        nothing = Outputs(target.logits[:0], (target.features[:0],)), torch.zeros(0).long()
        return self.source or nothing

    def scores(self) -> dict[str, Any]:
        """Every rank calls this, since all share the passes."""
        closing = metrics.closing_scores(self.splits, self.outputs_for, self.source_sample()[0])
        return {**metrics.measure(self.splits, self.outputs_for), **closing}


def compare(outputs_for: OutputsFor, splits: Mapping[str, Split]) -> tuple[dict[str, Any], Tensor]:
    """Another model's scores, and its classes [n] for the target."""
    absent = dict.fromkeys(("target_accuracy", "source_validation_accuracy"))
    scores = metrics.measure(splits, outputs_for)
    return absent | scores, outputs_for("target").logits.argmax(dim=1)
