"""RSDA on top of MSTN's centroid alignment (Xie et al., ICML 2018)."""

from typing import Any

import torch
from torch import Tensor

from uda.arguments import Share
from uda.data import PairedBatch
from uda.functional.structure import centroid_loss, moving_centroids
from uda.methods.base import BackboneLike
from uda.methods.rsda import RSDA
from uda.networks.heads import BOTTLENECK


class RSDAMSTN(RSDA):
    """L = L_RSDA + λ(p)·Σₖ (1 − cos(source centroidₖ, target centroidₖ))

    Centroids are moving averages that give `centroid_share` to each batch.
    """

    source_centroids: Tensor
    target_centroids: Tensor

    def __init__(
        self, backbone: BackboneLike, num_classes: int, *, centroid_share: Share = 0.3, **rsda: Any
    ) -> None:
        super().__init__(backbone, num_classes, **rsda)
        self.centroid_share = centroid_share
        self.register_buffer("source_centroids", torch.zeros(num_classes, BOTTLENECK))
        self.register_buffer("target_centroids", torch.zeros(num_classes, BOTTLENECK))

    @property
    def title(self) -> str:
        whole = self.sphere and self.robust and self.entropy
        return "RSDA-MSTN" if whole else super().title.replace("DANN", "MSTN")

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        terms, logged = self.rsda_terms(batch, source, target)
        labels, predicted = batch.source.labels, target.logits.argmax(dim=1)
        share = self.centroid_share
        of_source = moving_centroids(self.source_centroids, source.features, labels, share)
        of_target = moving_centroids(self.target_centroids, target.features, predicted, share)
        self.source_centroids, self.target_centroids = of_source.detach(), of_target.detach()
        terms["centroid"] = self.phase(self.global_step).ramp, centroid_loss(of_source, of_target)
        return self.objective(terms, **logged)
