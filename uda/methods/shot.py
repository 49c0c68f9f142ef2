"""Source hypothesis transfer (Liang et al., ICML 2020)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.arguments import NonNegative
from uda.functional import entropy
from uda.functional.precision import at_least_float32
from uda.methods.added_terms import Weighted
from uda.methods.base import BackboneLike
from uda.methods.source_free import SourceFree
from uda.networks import Outputs


class SHOT(SourceFree):
    """On the target, with the classifier fixed:

        L = mean H(p) − H(mean p) + β·CE(target, ŷ)

    β is `pseudo_label_weight`, and ŷ is each image's nearest centroid at the epoch's start.
    """

    guesses: Tensor

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        pseudo_label_weight: NonNegative = 0.3,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.pseudo_label_weight = pseudo_label_weight
        self.register_buffer("guesses", torch.zeros(0, dtype=torch.long))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.guesses = self.guesses.new_zeros(len(self.data.splits["target"].labels))

    def refreshes_at(self, step: int) -> bool:
        starts_epoch = step % self.data.steps_per_epoch == 0
        return step == self.source_steps or (step > self.source_steps and starts_epoch)

    def refresh(self) -> None:
        target = self.outputs_for("target")
        self.guesses.copy_(nearest_centroids(target.features, target.logits.softmax(dim=1)))

    def resting(self) -> list[nn.Module]:
        return [self.head.classifier] if self.global_step >= self.source_steps else []

    def target_terms(self, target: Outputs, rows: Tensor) -> Weighted:
        logits, guesses = target.logits, self.guesses[rows]
        return {
            "entropy": (1, entropy(logits).mean()),
            "diversity": (-1, entropy_of_the_mean(logits)),
            "pseudo_label": (self.pseudo_label_weight, F.cross_entropy(logits, guesses)),
        }


@at_least_float32
def entropy_of_the_mean(logits: Tensor) -> Tensor:
    """H(mean p): [b, K] → []."""
    return entropy(logits.log_softmax(dim=1).logsumexp(dim=0, keepdim=True))[0]


def nearest_centroids(features: Tensor, probabilities: Tensor) -> Tensor:
    """Classes [n] by the cosine from features [n, d] to centroids, in two rounds.

    The first centroids are weighted by the probabilities [n, K], and the second by the first
    round's classes. A class that no row is given to has no centroid.
    """
    unit, weights = F.normalize(features), probabilities
    classes = probabilities.argmax(dim=1)
    for _ in range(2):
        cosines = unit @ F.normalize(weights.T @ unit).T
        is_empty = classes.bincount(minlength=weights.shape[1]) == 0
        classes = cosines.masked_fill_(is_empty, -2).argmax(dim=1)
        weights = torch.zeros_like(weights).scatter_(1, classes[:, None], 1)
    return classes
