"""Batch spectral penalisation on top of DANN (Chen et al., ICML 2019)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative
from uda.data import PairedBatch
from uda.methods.base import BackboneLike
from uda.methods.dann import DANN
from uda.methods.terms import bsp


class BSP(DANN):
    """L = L_DANN + β·(σ₁(source features)² + σ₁(target features)²), with β `spectral_weight`."""

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        spectral_weight: NonNegative = 1e-4,
        **dann: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **dann)
        self.spectral_weight = spectral_weight

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        adversarial, logged = self.adversarial_loss(source, target)
        terms = {
            "source": (1.0, F.cross_entropy(source.logits, batch.source.labels)),
            "adversarial": (1.0, adversarial),
            "spectral": (self.spectral_weight, bsp(source, target)),
        }
        return self.objective(terms, **logged)
