"""What the methods share that adapt a source model on the target alone."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from uda.arguments import Probability
from uda.data import PairedBatch
from uda.methods.added_terms import Weighted
from uda.methods.base import BackboneLike, Method
from uda.networks import Outputs, bottleneck_head


class SourceFree(Method):
    """The source alone for `source_share` of the run, and then a subclass's `target_terms`.

    A run that takes its head from a model has no first phase, and reads no source image.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        source_share: Probability = 0.5,
        label_smoothing: Probability = 0.1,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.source_share, self.label_smoothing = source_share, label_smoothing
        self.head = bottleneck_head(self.backbone.width, num_classes)

    @property
    def source_steps(self) -> int:
        return int(self.source_share * self.total_steps)

    def take_head(self, other: nn.Module) -> bool:
        if taken := super().take_head(other):
            self.source_share, self.streams = 0.0, {"target": 1}
        return taken

    def learning_rate(self) -> float:
        """Each phase has the whole schedule. Its inverse decay is (1 + 10p)^(−0.75), p up to 1."""
        step, first = self.global_step, self.source_steps
        step, length = (step, first) if step < first else (step - first, self.total_steps - first)
        return self.lr * self._lr_schedule.factor(step, length, (1 + 10 * (step / length)) ** -0.75)

    def training_step(self, batch: PairedBatch) -> Tensor:
        if self.global_step < self.source_steps:
            logits, labels = self.outputs_of(batch.source.images)[0].logits, batch.source.labels
            loss = F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
            return self.objective({"source": (1, loss)})
        (target,) = self.outputs_of(batch.target.images)
        return self.objective(self.target_terms(target, batch.target.indices))

    def target_terms(self, target: Outputs, rows: Tensor) -> Weighted:
        raise NotImplementedError
