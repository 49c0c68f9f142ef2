"""Auxiliary target domain-oriented classifier, by neighbourhood (Liang et al., CVPR 2021)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import Count, NonNegative, Probability
from uda.data import PairedBatch
from uda.methods.base import BackboneLike, BatchNorm, Method
from uda.networks import MemoryBank, bottleneck_head
from uda.networks.heads import BOTTLENECK
from uda.networks.running import evaluation_mode


class ATDOC(Method):
    """L = L_source + λ·progress·Σ max q·CE(target, argmax q) / Σ max q

    q is the mean of the sharpened predictions of an image's nearest `neighbours` in the bank, and
    λ is `pseudo_label_weight`.
    """

    training_only = ("bank.",)
    suits_cuda_graphs = False

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        neighbours: Count = 5,
        pseudo_label_weight: NonNegative = 0.2,
        label_smoothing: Probability = 0.1,
        batch_norm: BatchNorm = "separate",
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, batch_norm=batch_norm, **training)
        self.neighbours, self.label_smoothing = neighbours, label_smoothing
        self.pseudo_label_weight = pseudo_label_weight
        self.head = bottleneck_head(self.backbone.width, num_classes)
        self.bank = MemoryBank(BOTTLENECK, num_classes)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.bank.make_room(len(self.data.splits["target"].labels))

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        near = self.bank.neighbours(batch.target.indices, target.features, self.neighbours)
        weights, guesses = near.mean(dim=1).max(dim=1)
        losses = F.cross_entropy(target.logits, guesses, reduction="none")
        smoothed = F.cross_entropy(
            source.logits, batch.source.labels, label_smoothing=self.label_smoothing
        )
        weight = self.pseudo_label_weight * (self.global_step + 1) / self.total_steps
        guessed = (weights * losses).sum() / weights.sum().clamp(min=1e-12)
        return self.objective({"source": (1, smoothed), "pseudo_label": (weight, guessed)})

    @torch.no_grad()
    def on_train_batch_end(self, outputs: Any, batch: PairedBatch, batch_idx: int) -> None:
        """The updated model sees the batch again, and the bank takes p²/Σ p² over its rows."""
        with evaluation_mode(self), self.trainer.precision_plugin.forward_context():
            target = self.head(self.embed(batch.target.images))
        sharpened = (2 * target.logits.float().log_softmax(dim=1)).softmax(dim=0)
        self.bank.write(batch.target.indices, target.features, sharpened)
