"""Discriminative Riemannian manifold embedding and alignment (Luo et al., AAAI 2020)."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from lightning import Callback
from torch import Tensor, nn

from uda.arguments import Count, NonNegative, Positive, Share
from uda.callbacks import AnchorRefresh
from uda.data import PairedBatch
from uda.errors import UdaError
from uda.functional import grassmann_distance, inter_class_loss, intra_class_loss
from uda.methods.base import BackboneLike, BatchNorm, Method
from uda.methods.optimizers import OptimizerName
from uda.networks.anchors import Anchors
from uda.networks.heads import manifold_head


class DRMEA(Method):
    """L = L_source + λ₁·(L_inter + L_intra) + λ₂·L_align, each summed over the two manifold layers.

    λ₁ is `structure_weight` and λ₂ `alignment_weight`. L_intra starts after the share `intra_start`
    of the run, and is divided by the number of classes unless `intra_scale` is `printed`. `rank` is
    the dimension d′ of the aligned subspaces; by default, b − 1.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        structure_weight: NonNegative = 10.0,
        alignment_weight: NonNegative = 5000.0,
        top_k: Count = 1,
        rank: Count | None = None,
        intra_start: Share = 0.3,
        intra_scale: Literal["per_class", "printed"] = "per_class",
        widths: tuple[Count, Count] = (1024, 512),
        optimizer: OptimizerName = "adam",
        lr: Positive = 2e-4,
        nesterov: bool = False,
        weight_decay: NonNegative = 0.01,
        lr_decay: bool = False,
        batch_norm: BatchNorm = "separate",
        **training: Any,
    ) -> None:
        super().__init__(
            backbone,
            num_classes,
            optimizer=optimizer,
            lr=lr,
            nesterov=nesterov,
            weight_decay=weight_decay,
            lr_decay=lr_decay,
            batch_norm=batch_norm,
            **training,
        )
        self.structure_weight, self.alignment_weight = structure_weight, alignment_weight
        self.top_k, self.rank, self.intra_start = top_k, rank, intra_start
        self.intra_divisor = num_classes if intra_scale == "per_class" else 1
        self.head = manifold_head(self.backbone.width, num_classes, *widths)
        self.anchors: Any = nn.ModuleList(Anchors(num_classes, width) for width in widths)

    @property
    def title(self) -> str:
        weights = {"No AL": self.alignment_weight, "No DS": self.structure_weight}
        without = ", ".join(name for name, weight in weights.items() if not weight)
        return f"DRMEA ({without})" if without else "DRMEA"

    @classmethod
    def check_fits(cls, settings: Mapping[str, Any], classes: int, batch_size: int) -> None:
        if (top_k := settings.get("top_k", 1)) > classes:
            raise UdaError(f"method.top_k={top_k}: choose 1 to {classes}, the number of classes.")
        if (rank := settings.get("rank") or 1) >= batch_size:
            raise UdaError(
                f"method.rank={rank}: choose 1 to {batch_size - 1}, below the batch size."
            )

    def training_step(self, batch: PairedBatch) -> Tensor:
        labels = batch.source.labels
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        layers = list(zip(source.layers, target.layers, self.anchors, strict=True))
        terms = {"source": (1.0, F.cross_entropy(source.logits, labels))}
        if self.structure_weight:
            inter = [inter_class_loss(s, labels, a.mean, self.num_classes) for s, _, a in layers]
            terms["inter"] = self.structure_weight, torch.stack(inter).sum()
        if self.structure_weight and self.global_step >= round(self.intra_start * self.total_steps):
            p = target.logits.float().softmax(dim=1)
            intra = [intra_class_loss(t, p, a.class_means, self.top_k) for _, t, a in layers]
            terms["intra"] = self.structure_weight, torch.stack(intra).sum() / self.intra_divisor
        if self.alignment_weight:
            align = [grassmann_distance(s, t, self.rank) for s, t, _ in layers]
            terms["align"] = self.alignment_weight, torch.stack(align).sum()
        for features, _, anchors in layers:
            anchors.observe(features, labels)
        return self.objective(terms)

    def configure_callbacks(self) -> list[Callback]:
        return [AnchorRefresh()]
