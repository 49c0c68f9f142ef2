"""Label the target from the source's class centres, then train on both."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from uda.arguments import Count, NonNegative, Share, Whole
from uda.data import PairedBatch
from uda.data.batches.splits import given_answers
from uda.methods.base import BackboneLike, Method
from uda.networks import bottleneck_head
from uda.recipe.labelling import Labeller
from uda.recipe.propagation import Problem


class SelfTraining(Method):
    """L = L_source + w·CE(target, ŷ), with ŷ from a `Labeller` on the backbone's features.

    The head is source only's, and holds all that is learnt about the target.
    """

    title = "self-training"
    finds_unknown = compares_directions = True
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
        self.labeller = Labeller(rounds, kernel_rounds, components, shrinkage)
        self.register_buffer("guesses", torch.zeros(0, dtype=torch.long))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.guesses = self.guesses.new_zeros(len(self.data.splits["target"].labels))

    def refreshes_at(self, step: int) -> bool:
        return step == 0

    def refresh(self) -> None:
        labeller = self.labeller._replace(unknown=self.data.has_unknown)
        answers = given_answers(self.data.splits)
        self.guesses.copy_(answers.where(answers >= 0, labeller.label(self._problems())))

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        guesses = self.guesses[batch.target.indices]
        return self.objective(
            {
                "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
                "target": (self.target_weight, F.cross_entropy(target.logits, guesses)),
            }
        )

    def _problems(self) -> list[Problem]:
        """One for each member of the backbone. The target's scoring labels are not read."""
        splits, widths = self.data.splits, [member.width for member in self.backbone.members]
        source, answered = splits["source"], splits.get("target_labelled")
        groups = torch.tensor([sample.group for sample in source.domain.samples])
        own, target = (self.backbone_features(splits[n].inputs) for n in ("source", "target"))
        taught = self.backbone_features(answered.inputs) if answered else target[:0]
        answers = answered.labels if answered else source.labels[:0]
        parts = (rows.split(widths, dim=1) for rows in (own, target, taught))
        return [
            Problem(s, source.labels, groups, t, a, answers, self.num_classes)
            for s, t, a in zip(*parts, strict=True)
        ]
