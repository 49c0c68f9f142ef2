"""Find the images of a class that only the answers know: a new name, or `unknown`."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.recipe.labelling import ROUNDS
from uda.recipe.memory import means_and_shift
from uda.recipe.propagation import ANSWER_WEIGHT, PRIOR_IMAGES


class Newcomers(NamedTuple):
    """The images [n, d] with their `guesses` [n], and where the source expects each class [K, d].

    `is_new` [K] marks the classes that have no source, and `unknown` is that class's number, or −1.
    """

    features: Tensor
    guesses: Tensor
    anchors: Tensor
    is_new: Tensor
    unknown: int

    @classmethod
    def of(
        cls, source: Tensor, labels: Tensor, target: Tensor, opinion: Tensor, unknown: bool
    ) -> "Newcomers":
        classes, guesses = opinion.shape[1], opinion.argmax(dim=1)
        means, shift = means_and_shift(source, labels, target, guesses, classes)
        is_new = labels.bincount(minlength=classes) == 0
        origin = means[~is_new].mean(dim=0)
        anchors = (means - origin) * ~is_new[:, None]
        return cls(
            target - origin - shift, guesses, anchors, is_new, classes - 1 if unknown else -1
        )

    def let_in(self, opinions: Tensor, rows: Tensor, answers: Tensor) -> Tensor:
        """`opinions` [J, n, K], changed where a new class among the `answers` [a] claims an image.

        Each new name starts a centre of K-means, and so does each answer of `unknown`, which may
        be many things. The source anchors the other centres, so no class loses what lies near it.
        """
        rows, answers = rows[self.is_new[answers]], answers[self.is_new[answers]]
        if not len(rows):
            return opinions
        classes = len(self.anchors)
        kinds = answers + torch.arange(len(rows)) * (answers == self.unknown)
        kinds, seeds = kinds.unique(return_inverse=True)
        held = F.pad(PRIOR_IMAGES * self.anchors, (0, 0, 0, len(kinds)))
        held.index_add_(0, classes + seeds, self.features[rows], alpha=ANSWER_WEIGHT)
        members = self.guesses.index_copy(0, rows, classes + seeds)
        for _ in range(ROUNDS):
            centres = F.normalize(held.index_add(0, members, self.features))
            nearest = (self.features @ centres.T).argmax(dim=1)
            members = nearest.where(nearest >= classes, self.guesses)
            members[rows] = classes + seeds
        claimed = (members >= classes).nonzero().squeeze(1)
        names = kinds.clamp(max=classes - 1)[members[claimed] - classes]
        opinions = opinions.clone()
        opinions[:, claimed] = F.one_hot(names, classes).float()
        return opinions
