"""Joint adaptation networks (Long et al., ICML 2017)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative, Positive
from uda.data import PairedBatch
from uda.functional import ramp
from uda.functional.features import multiple_kernel, squared_distances, squared_mmd
from uda.methods.base import BackboneLike, Method
from uda.networks import bottleneck_head

PREDICTION_BANDWIDTH = 1.68


class JAN(Method):
    """L = L_source + μ·λ(p)·MMD², under the product of a kernel on features and one on predictions.

    μ is `mmd_weight`, and `ramp_horizon` is the share of the run at which p reaches 1.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        mmd_weight: NonNegative = 1.0,
        ramp_horizon: Positive = 1.0,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.mmd_weight, self.ramp_horizon = mmd_weight, ramp_horizon
        self.head = bottleneck_head(self.backbone.width, num_classes)

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        features = torch.cat([source.features, target.features])
        probabilities = torch.cat([source.logits, target.logits]).float().softmax(dim=1)
        weight = self.mmd_weight * ramp(self.global_step, self.ramp_horizon * self.total_steps)
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "joint_mmd": (weight, squared_mmd(joint_kernel(features, probabilities))),
        }
        return self.objective(terms)


def joint_kernel(features: Tensor, probabilities: Tensor) -> Tensor:
    """k(fᵢ, fⱼ)·exp(−‖pᵢ − pⱼ‖²/γ): [n, d], [n, K] → [n, n]."""
    agreement = (squared_distances(probabilities) / -PREDICTION_BANDWIDTH).exp()
    return multiple_kernel(features) * agreement
