"""From the features of one or two backbones to a class for each target image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.schedules import sample_rows
from uda.recipe.kernel import LANDMARKS, Voter, fit_ridge, kernel_voter, ridge_votes
from uda.recipe.propagation import Problem, cluster, reduced
from uda.recipe.unknown import familiarity, find_unknown

# 4% more support doubles a backbone's weight. A pair's second is the stronger, and starts ahead.
EVIDENCE_POWER, HEAD_START = 16, 2.0
ROUNDS = 5
MAX_TARGET_ROWS, SAMPLE_RIDGE = 20_000, 0.1


class Opinion(NamedTuple):
    """One backbone's scores [n, K]: from the labelled images `alone`, by the cosine to each
    class's `centres` in the target, and once `adapted` by the votes of the other images."""

    alone: Tensor
    centres: Tensor
    adapted: Tensor


class Labeller(NamedTuple):
    """With `unknown`, the problem's last class is the one for images of no other."""

    rounds: int = 10
    kernel_rounds: int = ROUNDS
    components: int = 256
    shrinkage: float = 0.5
    landmarks: int = LANDMARKS
    unknown: bool = False

    def label(self, views: Sequence[Problem]) -> Tensor:
        """One problem per backbone, on the same images → the target's classes [n].

        Each backbone clusters by itself. They then vote together, round by round. A large target
        is labelled through a sample, which teaches the rest by ridge regression.
        """
        if len(views[0].target) > MAX_TARGET_ROWS:
            return self._label_through_a_sample(views)
        views = [reduced(view, self.components) for view in views]
        is_unknown = self.unknown_rows(views)
        opinions, voters = zip(*(self._look(view, is_unknown) for view in views), strict=True)
        if len(opinions) == 1:
            return opinions[0].adapted.argmax(dim=1)
        weights = weigh(opinions)
        cosines = weighted([opinion.centres for opinion in opinions], weights)
        return relabel(voters, cosines, is_unknown, weights, self.kernel_rounds).argmax(dim=1)

    def unknown_rows(self, views: Sequence[Problem]) -> Tensor:
        if not self.unknown:
            return torch.zeros(len(views[0].target), dtype=torch.bool)
        scores = [familiarity(view, self.shrinkage) for view in views]
        return find_unknown(weighted(scores, _prior(len(views)).square()))

    def _label_through_a_sample(self, views: Sequence[Problem]) -> Tensor:
        rows = sample_rows(len(views[0].target), MAX_TARGET_ROWS)
        guesses = self.label([view._replace(target=view.target[rows]) for view in views])

        def joined(which: Tensor) -> Tensor:
            return torch.cat([F.normalize(view.target[which]) for view in views], dim=1)

        centre, weights = fit_ridge(joined(rows), guesses, views[0].classes, SAMPLE_RIDGE)
        blocks = torch.arange(len(views[0].target)).split(4096)
        labels = torch.cat([((joined(block) - centre) @ weights).argmax(1) for block in blocks])
        return labels.index_copy(0, rows, guesses)

    def _look(self, view: Problem, is_unknown: Tensor) -> tuple[Opinion, Voter]:
        placed, cosines = cluster(view, self.rounds, self.shrinkage, ignored=is_unknown)
        voter = kernel_voter(*placed.known, placed.target, view.classes, self.landmarks)
        adapted = relabel([voter], cosines, is_unknown, rounds=self.kernel_rounds)
        alone = ridge_votes(*view.known, view.target, view.classes)
        if self.unknown:  # No labelled image may speak for that class.
            alone[:, -1] = adapted[:, -1] / 2
        return Opinion(alone, cosines, adapted), voter


def relabel(
    voters: Sequence[Voter],
    votes: Tensor,
    is_unknown: Tensor,
    weights: Tensor | None = None,
    rounds: int = ROUNDS,
) -> Tensor:
    """Each image's class by the votes [n, K] of all others.

    The source's many rows would outvote a small group of unknown ones, so those are held.
    """
    weights = torch.ones(len(voters)) / len(voters) if weights is None else weights
    last = votes.shape[1] - 1
    for _ in range(rounds):
        guesses = votes.argmax(dim=1).masked_fill(is_unknown, last)
        votes = weighted([voter(guesses) for voter in voters], weights)
    held = F.one_hot(torch.tensor(last), last + 1) * votes.amax(dim=1, keepdim=True)
    return held.where(is_unknown[:, None], votes)


def weigh(opinions: Sequence[Opinion]) -> Tensor:
    """Each backbone's share, from the support that its source gives to its adapted guesses.

    How sure the adapted votes are would not do: they are surest where they have collapsed.
    """
    support = [o.alone.gather(1, o.adapted.argmax(dim=1, keepdim=True)).mean() for o in opinions]
    evidence = EVIDENCE_POWER * torch.stack(support).clamp(min=1e-6).log()
    return (evidence + _prior(len(opinions)).log()).softmax(dim=0)


def weighted(scores: Sequence[Tensor], weights: Tensor) -> Tensor:
    return torch.stack(list(map(torch.mul, scores, weights))).sum(dim=0)


def _prior(backbones: int) -> Tensor:
    return HEAD_START ** torch.arange(backbones)
