"""Minimum class confusion (Jin et al., ECCV 2020)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative, Positive
from uda.data import PairedBatch
from uda.functional.precision import at_least_float32
from uda.methods.base import BackboneLike, Method
from uda.methods.cdan import certainty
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
        confusion = class_confusion(target.logits / self.temperature)
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "confusion": (self.confusion_weight, confusion),
        }
        return self.objective(terms)


@at_least_float32
def class_confusion(logits: Tensor) -> Tensor:
    """The mean off-diagonal share of each row of C = Pᵀ·diag(certainty)·P: [b, K] → []."""
    probabilities = logits.softmax(dim=1)
    correlation = probabilities.T @ (certainty(logits.detach())[:, None] * probabilities)
    shares = F.normalize(correlation, p=1, dim=1)
    return (shares.sum() - shares.trace()) / len(shares)
