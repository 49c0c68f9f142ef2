"""Domain-adversarial training (Ganin et al., JMLR 2016)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import Count, Positive
from uda.data import PairedBatch
from uda.functional import domain_loss, ramp
from uda.methods.base import BackboneLike, Method
from uda.networks import Outputs, bottleneck_head, plain_discriminator


class DANN(Method):
    """L = L_source + L_adversarial, with the latter's gradient into the features scaled by −λ(p).

    `ramp_horizon` is the share of the run at which p reaches 1.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        ramp_horizon: Positive = 1.0,
        discriminator_width: Count = 1024,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.ramp_horizon = ramp_horizon
        self.head = bottleneck_head(self.backbone.width, num_classes)
        self.discriminator = plain_discriminator(hidden=discriminator_width)

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        adversarial, logged = self.adversarial_loss(source, target)
        terms = {
            "source": (1.0, F.cross_entropy(source.logits, batch.source.labels)),
            "adversarial": (1.0, adversarial),
        }
        return self.objective(terms, **logged)

    def adversarial_loss(self, source: Outputs, target: Outputs) -> tuple[Tensor, dict[str, Any]]:
        """With the values that are logged beside it."""
        reversal = ramp(self.global_step, self.ramp_horizon * self.total_steps)
        domains = self.discriminator(torch.cat([source.features, target.features]), reversal)
        loss, accuracy = domain_loss(domains, len(source.features))
        return loss, {"domain_accuracy": accuracy, "reversal_weight": reversal}
