"""Attracting and dispersing (Yang et al., NeurIPS 2022)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from uda.arguments import Count, NonNegative
from uda.methods.added_terms import Weighted
from uda.methods.base import BackboneLike
from uda.methods.source_free import SourceFree
from uda.networks import MemoryBank, Outputs
from uda.networks.heads import BOTTLENECK


class AaD(SourceFree):
    """On the target: L = −mean Σⱼ p·pⱼ + (1 + 10·progress)^(−β)·mean Σₘ p·pₘ

    j are an image's nearest `neighbours` in the bank, m the rest of the batch, and β is `decay`.
    """

    training_only = ("bank.",)

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        neighbours: Count = 3,
        decay: NonNegative = 2.0,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.neighbours, self.decay = neighbours, decay
        self.bank = MemoryBank(BOTTLENECK, num_classes)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.bank.make_room(len(self.data.splits["target"].labels))

    def refreshes_at(self, step: int) -> bool:
        return step == self.source_steps

    def refresh(self) -> None:
        target = self.outputs_for("target")
        self.bank.features.copy_(F.normalize(target.features))
        self.bank.predictions.copy_(target.logits.softmax(dim=1))

    def target_terms(self, target: Outputs, rows: Tensor) -> Weighted:
        p = target.logits.float().softmax(dim=1)
        self.bank.write(rows, target.features, p)
        near = self.bank.neighbours(rows, target.features, self.neighbours).sum(dim=1)
        progress = (self.global_step - self.source_steps) / (self.total_steps - self.source_steps)
        return {
            "attraction": (-1, (p * near).sum(dim=1).mean()),
            "dispersion": ((1 + 10 * progress) ** -self.decay, (p * (p.sum(0) - p)).sum(1).mean()),
        }
