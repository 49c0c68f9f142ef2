"""No adaptation: the baseline that every method has to beat."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from uda.data import PairedBatch
from uda.methods.base import BackboneLike, Method
from uda.networks import bottleneck_head


class SourceOnly(Method):
    """L = L_source. No target image passes through in training mode, or batch norm would adapt."""

    title = "source only"

    def __init__(self, backbone: BackboneLike, num_classes: int, **training: Any) -> None:
        super().__init__(backbone, num_classes, **training)
        self.head = bottleneck_head(self.backbone.width, num_classes)
        if type(self).training_step is SourceOnly.training_step:  # A subclass's may read more.
            self.streams = {"source": 1}

    def training_step(self, batch: PairedBatch) -> Tensor:
        if self._added_terms.read("target"):
            source, _ = self.outputs_of(batch.source.images, batch.target.images)
        else:
            (source,) = self.outputs_of(batch.source.images)
        return self.objective({"source": (1, F.cross_entropy(source.logits, batch.source.labels))})
