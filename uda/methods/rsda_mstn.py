"""RSDA on top of MSTN's centroid alignment (Xie et al., ICML 2018)."""

from typing import Any

import torch
from torch import Tensor

from uda.arguments import Share
from uda.functional.structure import centroid_loss, moving_centroids
from uda.methods.base import BackboneLike
from uda.methods.rsda import RSDA
from uda.methods.rsda_schedule import Phase
from uda.networks.heads import BOTTLENECK, Outputs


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

    def further_terms(
        self, source: Outputs, labels: Tensor, target: Outputs, phase: Phase
    ) -> dict[str, tuple[float, Tensor]]:
        predicted, share = target.logits.argmax(dim=1), self.centroid_share
        of_source = moving_centroids(self.source_centroids, source.features, labels, share)
        of_target = moving_centroids(self.target_centroids, target.features, predicted, share)
        self.source_centroids, self.target_centroids = of_source.detach(), of_target.detach()
        return {"centroid": (phase.ramp, centroid_loss(of_source, of_target))}
