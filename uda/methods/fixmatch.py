"""FixMatch, with the target as its unlabelled images (Sohn et al., NeurIPS 2020)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative, Share
from uda.data import PairedBatch
from uda.methods.base import BackboneLike, Method
from uda.networks import bottleneck_head


class FixMatch(Method):
    """L = L_source + λ·mean 𝟙(max q ≥ τ)·CE(strong view, argmax q), with q from the weak view.

    λ is `consistency_weight` and τ `threshold`.
    """

    streams = {"source": 1, "target": ("weak", "strong")}

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        threshold: Share = 0.95,
        consistency_weight: NonNegative = 1.0,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.threshold, self.consistency_weight = threshold, consistency_weight
        self.head = bottleneck_head(self.backbone.width, num_classes)

    def training_step(self, batch: PairedBatch) -> Tensor:
        weak, strong = batch.target.images
        source, target = self.outputs_of(batch.source.images, strong)
        # Second, since autocast keeps its first copy of a weight, and this one has no gradient.
        with torch.no_grad():
            confidence, guesses = self.head(self.embed(weak)).logits.float().softmax(dim=1).max(1)
        kept = (confidence >= self.threshold).float()
        losses = F.cross_entropy(target.logits, guesses, reduction="none")
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "consistency": (self.consistency_weight, (kept * losses).mean()),
        }
        return self.objective(terms, share_above_threshold=kept.mean())
