"""Minimum class confusion (Jin et al., ECCV 2020)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative, Positive
from uda.data import PairedBatch
from uda.methods.base import BackboneLike, Method
from uda.methods.terms import mcc
from uda.networks import bottleneck_head


class MCC(Method):
    """L = L_source + μ·L_confusion, where μ is `confusion_weight`."""

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        temperature: Positive = 2.5,
        confusion_weight: NonNegative = 1.0,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.temperature, self.confusion_weight = temperature, confusion_weight
        self.head = bottleneck_head(self.backbone.width, num_classes)

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        confusion = mcc(target, temperature=self.temperature)
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "confusion": (self.confusion_weight, confusion),
        }
        return self.objective(terms)
