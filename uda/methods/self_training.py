"""Label the target from the source's class centres, then train on both: the quick recipe."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from uda.arguments import Count, NonNegative, Share, Whole
from uda.data import PairedBatch
from uda.evaluation.passes import whole_domain_pass
from uda.functional.propagation import propagate_classes
from uda.methods.base import BackboneLike, Method
from uda.networks import bottleneck_head


class SelfTraining(Method):
    """L = L_source + w·CE(target, ŷ), with ŷ from `propagate_classes` on the backbone's features.

    The head is source only's, and holds all that is learnt about the target.
    """

    title = "self-training"
    guesses: Tensor

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        target_weight: NonNegative = 1.0,
        rounds: Count = 10,
        kernel_rounds: Whole = 5,
        components: Count = 256,
        shrinkage: Annotated[Share, Field(gt=0)] = 0.5,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.head = bottleneck_head(self.backbone.width, num_classes)
        self.target_weight = target_weight
        self.rounds, self.kernel_rounds = rounds, kernel_rounds
        self.components, self.shrinkage = components, shrinkage
        self.register_buffer("guesses", torch.zeros(0, dtype=torch.long))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.guesses = self.guesses.new_zeros(len(self.data.splits["target"].labels))

    def refreshes_at(self, step: int) -> bool:
        return step == 0

    def refresh(self) -> None:
        self.guesses.copy_(self.guess_target_classes())

    def guess_target_classes(self) -> Tensor:
        source, target = self.data.splits["source"], self.data.splits["target"]
        known, unknown = (
            whole_domain_pass(self, lambda b: [self._features(b)], split.inputs, self.device)[0]
            for split in (source, target)
        )
        return propagate_classes(
            known,
            source.labels,
            unknown,
            self.num_classes,
            rounds=self.rounds,
            kernel_rounds=self.kernel_rounds,
            components=self.components,
            shrinkage=self.shrinkage,
        )

    def training_step(self, batch: PairedBatch) -> Tensor:
        logits = self.head(self.embed(batch.source.images, batch.target.images)).logits
        source, target = logits.chunk(2)
        guesses = self.guesses[batch.target.indices]
        return self.objective(
            {
                "source": (1, F.cross_entropy(source, batch.source.labels)),
                "target": (self.target_weight, F.cross_entropy(target, guesses)),
            }
        )
