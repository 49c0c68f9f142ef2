"""Maximum classifier discrepancy (Saito et al., CVPR 2018)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.arguments import Count, NonNegative
from uda.data import PairedBatch
from uda.functional.precision import at_least_float32
from uda.methods.base import BackboneLike, Method
from uda.networks import bottleneck_head
from uda.networks.heads import Twins, two_layer_classifier


class MCD(Method):
    """Two classifiers on one generator, which is the backbone and the bottleneck. Steps take turns:

        A  everything learns      L_source + ε·L_balance
        B  the classifiers learn  L_source + ε·L_balance − μ·L_discrepancy
        C  the generator learns   μ·L_discrepancy, for `generator_steps` steps

    μ is `discrepancy_weight` and ε `balance_weight`.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        generator_steps: Count = 4,
        discrepancy_weight: NonNegative = 1.0,
        balance_weight: NonNegative = 0.01,
        classifier_width: Count = 256,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.turns = ["A", "B", *("C" for _ in range(generator_steps))]
        self.discrepancy_weight, self.balance_weight = discrepancy_weight, balance_weight
        self.head = bottleneck_head(self.backbone.width, num_classes)
        self.head.classifier = Twins(
            two_layer_classifier(classifier_width, num_classes) for _ in range(2)
        )

    @property
    def turn(self) -> str:
        return self.turns[self.global_step % len(self.turns)]

    def resting(self) -> list[nn.Module]:
        generator = [self.backbone, self.head.layers]
        return {"A": [], "B": generator, "C": [self.head.classifier]}[self.turn]

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        features, labels = torch.cat([source.features, target.features]), batch.source.labels
        twins = torch.stack([twin(features) for twin in self.head.classifier.children()])
        on_source, on_target = twins.chunk(2, dim=1)
        supervised, sign = {"A": (1, 0), "B": (1, -1), "C": (0, 1)}[self.turn]
        losses = torch.stack([F.cross_entropy(logits, labels) for logits in on_source])
        terms = {
            "source": (supervised, losses.sum()),
            "balance": (supervised * self.balance_weight, imbalance(on_target)),
            "discrepancy": (sign * self.discrepancy_weight, discrepancy(on_target)),
        }
        return self.objective(terms)


@at_least_float32
def discrepancy(logits: Tensor) -> Tensor:
    """The mean of |p₁ − p₂| over rows and classes: [2, b, K] → []."""
    first, second = logits.softmax(dim=2)
    return (first - second).abs().mean()


@at_least_float32
def imbalance(logits: Tensor) -> Tensor:
    """−meanₖ ln p̄ₖ of a batch's mean prediction p̄, summed over both classifiers: [2, b, K] → []."""
    return -(logits.softmax(dim=2).mean(dim=1) + 1e-6).log().mean(dim=1).sum()
