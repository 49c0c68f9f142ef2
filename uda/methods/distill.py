"""A small network learns a teacher's predictions and features (Hinton et al., 2015)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from uda.arguments import NonNegative
from uda.data import PairedBatch
from uda.methods.base import BackboneLike, Method
from uda.networks import Head


class Distill(Method):
    """L = CE(p, q) + λ·(1 − cos(W·f, t)), on a random crop of each image

    q and t are the teacher's probabilities and centred features for the whole image, f are the
    backbone's features, and λ is `feature_weight`. W is dropped from the finished model.
    """

    title = "distilled"
    streams = {"target": 1}
    training_only = ("to_teacher.",)
    suits_cuda_graphs = False

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        feature_weight: NonNegative = 4.0,
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **training)
        self.feature_weight = feature_weight
        self.head = Head([nn.Identity()], nn.Linear(self.backbone.width, num_classes))

    def learn_from(self, probabilities: Tensor, features: Tensor) -> None:
        """[n, K] and [n, d], for the images that training draws from. No checkpoint holds them."""
        self._lessons = probabilities, F.normalize(features - features.mean(dim=0)).half()
        self.to_teacher = nn.Linear(self.backbone.width, features.shape[1])

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":  # The answers are among the lessons.
            self.data.streams = {**self._added_terms.streams, **self.streams}

    def training_step(self, batch: PairedBatch) -> Tensor:
        (student,), rows = self.outputs_of(batch.target.images), batch.target.indices.cpu()
        probabilities, features = (own[rows].to(self.device).float() for own in self._lessons)
        likeness = F.cosine_similarity(self.to_teacher(student.features).float(), features)
        terms = {
            "teacher": (1, F.cross_entropy(student.logits, probabilities)),
            "features": (self.feature_weight, 1 - likeness.mean()),
        }
        return self.objective(terms)
