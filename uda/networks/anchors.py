"""DRMEA's anchors for one layer."""

import torch
from torch import Tensor, nn

from uda.functional.structure import class_sums


class Anchors(nn.Module):
    """The source mean [d] and class means [K, d] of the last epoch, and this epoch's sums."""

    mean: Tensor
    class_means: Tensor
    sums: Tensor
    counts: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("class_means", torch.zeros(classes, width))
        self.register_buffer("sums", torch.zeros(classes, width))
        self.register_buffer("counts", torch.zeros(classes))

    def observe(self, features: Tensor, labels: Tensor) -> None:
        sums, counts = class_sums(features.detach(), labels, len(self.counts))
        self.sums += sums.to(self.sums.device)
        self.counts += counts.to(self.counts.device)

    def refresh(self) -> None:
        """Take the means observed since the last call. An unseen class keeps its own."""
        counts = self.counts[:, None]
        self.mean.copy_(self.sums.sum(dim=0) / counts.sum().clamp_min(1))
        self.class_means.copy_(torch.where(counts > 0, self.sums / counts, self.class_means))
        self.sums.zero_()
        self.counts.zero_()
