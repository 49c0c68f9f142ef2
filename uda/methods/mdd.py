"""Margin disparity discrepancy (Zhang et al., ICML 2019)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import Count, NonNegative, Positive
from uda.data import PairedBatch
from uda.functional import ramp
from uda.functional.precision import at_least_float32
from uda.methods.base import BackboneLike, Method
from uda.networks import Discriminator, bottleneck_head
from uda.networks.heads import two_layer_classifier


class MDD(Method):
    """L = L_source + γ·L_agree + L_disagree, where γ is `margin`.

    An adversary, shaped like the classifier, learns to agree with it on the source and to disagree
    on the target. Its gradient into the features is scaled by −η·λ(p), where η is `reversal`.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        margin: Positive = 4.0,
        reversal: NonNegative = 0.1,
        ramp_horizon: Positive = 1.0,
        classifier_width: Count = 1024,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.margin, self.reversal, self.ramp_horizon = margin, reversal, ramp_horizon
        self.head = bottleneck_head(self.backbone.width, num_classes)
        self.head.classifier = two_layer_classifier(classifier_width, num_classes)
        self.discriminator = Discriminator(*two_layer_classifier(classifier_width, num_classes))

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        reversal = self.reversal * ramp(self.global_step, self.ramp_horizon * self.total_steps)
        features = torch.cat([source.features, target.features])
        on_source, on_target = self.discriminator(features, reversal).chunk(2)
        terms = {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "agree": (self.margin, F.cross_entropy(on_source, source.logits.argmax(dim=1))),
            "disagree": (1, disagreement_loss(on_target, target.logits.argmax(dim=1))),
        }
        return self.objective(terms, reversal_weight=reversal)


@at_least_float32
def disagreement_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """The mean of −ln(1 − p[class]), which stays finite as p reaches 1: [b, K], [b] → []."""
    others = logits.scatter(1, classes[:, None], -torch.inf)
    return (logits.logsumexp(dim=1) - others.logsumexp(dim=1)).mean()
