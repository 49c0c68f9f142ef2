"""Deep adaptation networks (Long et al., ICML 2015)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative
from uda.data import PairedBatch
from uda.methods.base import BackboneLike, Method
from uda.methods.terms import mmd
from uda.networks import bottleneck_head


class DAN(Method):
    """L = L_source + λ·MMD²(source features, target features), where λ is `mmd_weight`."""

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        mmd_weight: NonNegative = 1.0,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.mmd_weight = mmd_weight
        self.head = bottleneck_head(self.backbone.width, num_classes)

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        distance = mmd(source, target)
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "mmd": (self.mmd_weight, distance),
        }
        return self.objective(terms)
