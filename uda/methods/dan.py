"""Deep adaptation networks (Long et al., ICML 2015)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative
from uda.data import PairedBatch
from uda.functional.precision import at_least_float32
from uda.methods.base import BackboneLike, Method
from uda.networks import bottleneck_head

BANDWIDTHS = 0.25, 0.5, 1, 2, 4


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
        kernel = multiple_kernel(torch.cat([source.features, target.features]))
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "mmd": (self.mmd_weight, squared_mmd(kernel)),
        }
        return self.objective(terms)


@at_least_float32
def squared_distances(rows: Tensor) -> Tensor:
    """‖xᵢ − xⱼ‖²: [n, d] → [n, n]."""
    lengths = (products := rows @ rows.T).diagonal()
    return (lengths[:, None] + lengths - 2 * products).clamp(min=0)


def multiple_kernel(rows: Tensor) -> Tensor:
    """Σᵤ exp(−‖xᵢ − xⱼ‖² / (γᵤ·m)), where m is the mean of those distances: [n, d] → [n, n]."""
    distances = squared_distances(rows)
    relative = distances / distances.detach().mean().clamp(min=1e-12)
    return torch.stack([(relative / -bandwidth).exp() for bandwidth in BANDWIDTHS]).sum(dim=0)


def squared_mmd(kernel: Tensor) -> Tensor:
    """The unbiased estimate, from a kernel [2b, 2b] whose first b rows are the source's → [].

    mean k(s, s′) + mean k(t, t′) − 2·mean k(s, t), where no row is paired with itself.
    """
    b = len(kernel) // 2
    within = kernel[:b, :b].sum() + kernel[b:, b:].sum() - kernel.diagonal().sum()
    return within / (b * (b - 1)) - 2 * kernel[:b, b:].mean()
