"""What the source, the clusters and the class names say of the target, before any answer."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.kernel import Voter, fit_ridge, kernel_voter
from uda.functional.labelling import Labeller, Opinion, weigh, weighted
from uda.functional.propagation import Problem, cluster

SHARPNESS = 10  # From votes, which lie between 0 and 1, to logits.
ROUNDS, SOURCE_RIDGE = 5, 3.0


class Opinions(NamedTuple):
    """Class probabilities [views, n, K] of each backbone, and their `consensus` [n, K].

    They are from the source `alone`, with each domain's mean taken out, and from the clusters.
    Taking out the mean is right only if the target has the source's classes, so that opinion counts
    by the `coverage`: the share of the classes that the clusters use. `whitened` is each view's
    target [n, d] in the metric that clustering found, which plays down what varies within a class.
    """

    alone: Tensor
    centred: Tensor
    clustered: Tensor
    consensus: Tensor
    coverage: float
    whitened: list[Tensor]


def centred(rows: Tensor) -> Tensor:
    return F.normalize(rows - rows.mean(dim=0))


def probabilities(votes: Tensor) -> Tensor:
    return (SHARPNESS * votes).softmax(dim=-1)


def source_opinions(problems: Sequence[Problem], saved: Sequence[bool], unknown: bool) -> Opinions:
    """One problem per backbone, on its principal components. The `saved` reach the consensus.

    They relabel the target together, once from the clusters and once from the centred opinion.
    """
    is_unknown = Labeller(unknown=unknown).unknown_rows(list(compress(problems, saved)))
    looks, voters, level, whitened = [], [], [], []
    for problem in problems:
        source, labels, _, target, _, _, classes = problem
        placed, cosines = cluster(problem, ignored=is_unknown)
        voters.append(kernel_voter(placed.source, labels, placed.target, classes))
        whitened.append(centred(placed.target))
        alone = _ridge(source, labels, target, classes)
        looks.append(Opinion(alone, cosines, relabel(voters[-1:], cosines, is_unknown)))
        level.append(probabilities(_ridge(centred(source), labels, centred(target), classes)))
    alone, cosines, clustered = (torch.stack(votes) for votes in zip(*looks, strict=True))
    weights = weigh(list(compress(looks, saved)))
    starts = [weighted(list(compress(votes, saved)), weights) for votes in (cosines, level)]
    first, second = (
        probabilities(relabel(list(compress(voters, saved)), start, is_unknown, weights))
        for start in starts
    )
    in_use = torch.special.entr(first.argmax(dim=1).bincount() / len(first)).sum().exp()
    coverage = min(1, (float(in_use) - 1) / max(len(problems[0].labels.unique()) - 1, 1))
    consensus = F.normalize(first + coverage * (second + starts[1]), p=1)
    consensus[is_unknown] = first[is_unknown]
    return Opinions(
        probabilities(alone),
        torch.stack(level),
        probabilities(clustered),
        consensus,
        coverage,
        whitened,
    )


def _ridge(source: Tensor, labels: Tensor, target: Tensor, classes: int) -> Tensor:
    centre, weights = fit_ridge(source, labels, classes, SOURCE_RIDGE)
    return (target - centre) @ weights


def name_opinion(features: Sequence[Tensor], similarities: Tensor) -> Tensor:
    """Probabilities [n, K] from the cosines [n, K] of images to names, and each view's features.

    Some names lie near every image of a kind, so each name's mean cosine is taken out.
    """
    classes, nothing = similarities.shape[1], torch.zeros(0, dtype=torch.long)
    usual = similarities.sum(dim=0) / (len(similarities) + 1)
    voters = [kernel_voter(rows[:0], nothing, centred(rows), classes) for rows in features]
    nobody = torch.zeros(len(similarities), dtype=torch.bool)
    return probabilities(relabel(voters, similarities - usual, nobody))


def relabel(
    voters: Sequence[Voter], votes: Tensor, is_unknown: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Each image's class by the votes [n, K] of all others. Those that are unknown stay so."""
    weights = torch.ones(len(voters)) / len(voters) if weights is None else weights
    last = votes.shape[1] - 1
    for _ in range(ROUNDS):
        guesses = votes.argmax(dim=1).masked_fill(is_unknown, last)
        votes = weighted([voter(guesses) for voter in voters], weights)
    held = F.one_hot(torch.tensor(last), last + 1) * votes.amax(dim=1, keepdim=True)
    return held.where(is_unknown[:, None], votes)
