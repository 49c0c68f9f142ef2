"""Conditional adversarial adaptation with entropy conditioning (Long et al., NeurIPS 2018)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import Count, Positive
from uda.data import PairedBatch
from uda.functional import domain_loss, ramp
from uda.functional.losses import certainty
from uda.methods.base import BackboneLike, Method
from uda.networks import Outputs, bottleneck_head, plain_discriminator
from uda.networks.heads import BOTTLENECK

MAX_OUTER_PRODUCT = 4096
RANDOM_WIDTH = 1024


class CDAN(Method):
    """L = L_source + L_adversarial: DANN, whose discriminator sees features and predictions.

    With `entropy_conditioning`, each row's domain loss is weighted by its `certainty`.
    """

    feature_map: Tensor
    class_map: Tensor

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        entropy_conditioning: bool = True,
        ramp_horizon: Positive = 1.0,
        discriminator_width: Count = 1024,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.entropy_conditioning, self.ramp_horizon = entropy_conditioning, ramp_horizon
        self.head = bottleneck_head(self.backbone.width, num_classes)
        self.randomised = BOTTLENECK * num_classes > MAX_OUTER_PRODUCT
        if self.randomised:
            self.register_buffer("feature_map", torch.randn(BOTTLENECK, RANDOM_WIDTH))
            self.register_buffer("class_map", torch.randn(num_classes, RANDOM_WIDTH))
        width = RANDOM_WIDTH if self.randomised else BOTTLENECK * num_classes
        self.discriminator = plain_discriminator(width, discriminator_width)

    @property
    def title(self) -> str:
        return "CDAN+E" if self.entropy_conditioning else "CDAN"

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        adversarial, logged = self.adversarial_loss(source, target)
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "adversarial": (1, adversarial),
        }
        return self.objective(terms, **logged)

    def adversarial_loss(self, source: Outputs, target: Outputs) -> tuple[Tensor, dict[str, Any]]:
        """With the values that are logged beside it."""
        features, rows = torch.cat([source.features, target.features]), len(source.features)
        logits = torch.cat([source.logits, target.logits]).detach()
        reversal = ramp(self.global_step, self.ramp_horizon * self.total_steps)
        domains = self.discriminator(self.condition(features, logits.softmax(dim=1)), reversal)
        weights = torch.cat([certainty(part) for part in logits.split(rows)])
        loss, accuracy = domain_loss(domains, rows, weights if self.entropy_conditioning else None)
        return loss, {"domain_accuracy": accuracy, "reversal_weight": reversal}

    def condition(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """f ⊗ p, or (R_f·f) ⊙ (R_p·p)/√m where that is too wide: [b, d], [b, K] → [b, m]."""
        if self.randomised:
            product = (features @ self.feature_map) * (probabilities @ self.class_map)
            return product / RANDOM_WIDTH**0.5
        return (probabilities[:, :, None] * features[:, None, :]).flatten(1)
