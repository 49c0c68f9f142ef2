"""Masked image consistency, on SDAT (Hoyer et al., CVPR 2023)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import Count, Probability, Share
from uda.data import PairedBatch
from uda.errors import UdaError
from uda.functional.distributed import gather_rows
from uda.methods.added_terms import Weighted
from uda.methods.base import BackboneLike
from uda.methods.moving_teacher import MovingTeacher
from uda.methods.sdat import SDAT
from uda.networks import Outputs

JITTER, JITTERED_SHARE, BLUR, BLURRED_SHARE = 0.2, 0.8, (0.15, 1.15), 0.5


class MIC(MovingTeacher, SDAT):
    """SDAT, whose L_task gains mean max q·CE(masked image, argmax q)

    q is a moving average's prediction for the whole image. The image is cut into `grid` squares a
    side, of which each is blanked with the chance `mask_ratio`, and `distort` jitters and blurs it.
    """

    title = "MIC"

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        teacher_decay: Probability = 0.9,
        mask_ratio: Share = 0.7,
        grid: Count = 4,
        distort: bool = True,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.mask_ratio, self.grid, self.distort = mask_ratio, grid, distort
        self.make_teacher(teacher_decay)

    def training_step(self, batch: PairedBatch) -> Tensor:
        if (images := batch.target.images).ndim == 2:
            raise UdaError(
                "MIC masks images, and these are features. Set backbone.cache_features=false."
            )
        taught = self.teacher_head(gather_rows(self.teacher_backbone(images))).logits
        self._lesson = self.masked(images), *taught.float().softmax(dim=1).max(dim=1)
        return super().training_step(batch)

    def task_terms(self, batch: PairedBatch, source: Outputs, target: Outputs) -> Weighted:
        masked, confidence, guesses = self._lesson
        losses = F.cross_entropy(self.outputs_of(masked)[0].logits, guesses, reduction="none")
        consistency = (confidence * losses).mean()
        return {**super().task_terms(batch, source, target), "consistency": (1, consistency)}

    def masked(self, images: Tensor) -> Tensor:
        """Normalised [b, 3, s, s] → the same."""
        kept = torch.rand(len(images), 1, self.grid, self.grid, device=images.device)
        mask = F.interpolate((kept >= self.mask_ratio).float(), images.shape[-2:])
        return mask * (self._distorted(images) if self.distort else images)

    def _distorted(self, images: Tensor) -> Tensor:
        from torchvision.transforms import v2

        colours = self.preprocessing.mean, self.preprocessing.std
        mean, std = (images.new_tensor(own).view(3, 1, 1) for own in colours)
        jitter = v2.RandomApply([v2.ColorJitter(*4 * [JITTER])], JITTERED_SHARE)
        blur = v2.RandomApply([v2.GaussianBlur(images.shape[-1] // 10 | 1, BLUR)], BLURRED_SHARE)
        with torch.autocast(images.device.type, enabled=False):
            return (blur(jitter((images * std + mean).clamp(0, 1))) - mean) / std
