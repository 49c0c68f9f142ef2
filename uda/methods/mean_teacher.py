"""Self-ensembling with a mean teacher (French et al., ICLR 2018)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative, Probability, Share
from uda.callbacks.steps import ends_step
from uda.data import PairedBatch
from uda.data.batches.inputs import Features
from uda.functional.distributed import gather_rows
from uda.functional.features import dropout
from uda.functional.precision import at_least_float32
from uda.methods.base import BackboneLike, BatchNorm
from uda.methods.moving_teacher import MovingTeacher
from uda.networks import bottleneck_head


class MeanTeacher(MovingTeacher):
    """L = L_source + λ·mean 𝟙(max q ≥ τ)·‖p − q‖² + β·mean 𝟙(max q ≥ τ)·L_balance

    p is the student's prediction for one view of a target image, and q the teacher's for another.
    λ is `consistency_weight`, τ `threshold` and β `balance_weight`. Views differ in their crop and
    in `dropout` on the backbone's features; cached features differ in the latter alone. After the
    last step the teacher becomes the model.
    """

    title = "mean teacher"

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        teacher_decay: Probability = 0.99,
        threshold: Share = 0.9,
        consistency_weight: NonNegative = 3.0,
        balance_weight: NonNegative = 0.01,
        dropout: Probability = 0.5,
        batch_norm: BatchNorm = "separate",
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, batch_norm=batch_norm, **training)
        self.threshold, self.dropout = threshold, dropout
        self.consistency_weight, self.balance_weight = consistency_weight, balance_weight
        self.head = bottleneck_head(self.backbone.width, num_classes)
        self.make_teacher(teacher_decay)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            is_cached = isinstance(self.data.splits["target"].inputs, Features)
            self.streams = {"source": 1, "target": 1 if is_cached else 2}
        super().setup(stage)

    def training_step(self, batch: PairedBatch) -> Tensor:
        images = batch.target.images
        students_view, teachers_view = (images, images) if images.ndim == 2 else images
        source, target = self.outputs_of(batch.source.images, students_view)
        taught = self.teach(teachers_view)
        kept = (taught.amax(dim=1) >= self.threshold).float()
        probabilities = target.logits.float().softmax(dim=1)
        distances = (probabilities - taught).square().sum(dim=1)
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "consistency": (self.consistency_weight, (kept * distances).mean()),
            "balance": (self.balance_weight, kept.mean() * balance_loss(probabilities)),
        }
        return self.objective(terms, share_above_threshold=kept.mean())

    def teach(self, view: Tensor) -> Tensor:
        """The teacher's probabilities [b, K], for the rows of all ranks."""
        features = view if view.ndim == 2 else self.teacher_backbone(view)
        return self.teacher_head(gather_rows(self._dropped(features))).logits.float().softmax(dim=1)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        if ends_step(self.trainer, batch_idx) and self.global_step == self.total_steps:
            self.teacher_backbone.copy_to_student()
            self.teacher_head.copy_to_student()

    def _features(self, inputs: Tensor) -> Tensor:
        return self._dropped(super()._features(inputs))

    def _dropped(self, features: Tensor) -> Tensor:
        return dropout(features, self.dropout) if self.training else features


@at_least_float32
def balance_loss(probabilities: Tensor) -> Tensor:
    """Σₖ of the binary cross-entropy of class k's mean probability against 1/K: [b, K] → []."""
    shares = probabilities.mean(dim=0).clamp(1e-6, 1 - 1e-6)
    even = 1 / len(shares)
    return -(even * shares.log() + (1 - even) * (-shares).log1p()).sum()
