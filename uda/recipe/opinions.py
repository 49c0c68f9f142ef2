"""What the source, the clusters and the class names say of the target, before any answer."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.recipe.kernel import kernel_voter, ridge_votes
from uda.recipe.labelling import Opinion, relabel, weigh, weighted
from uda.recipe.propagation import PRIOR_IMAGES, Problem, cluster

SHARPNESS = 10  # From votes, which lie between 0 and 1, to logits.
SOURCE_RIDGE = 3.0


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


def evened(beliefs: Tensor) -> Tensor:
    """[n, K], each class divided by the root of its size: midway to a prior of equal classes."""
    return F.normalize(beliefs / (beliefs.sum(dim=0) + PRIOR_IMAGES).sqrt(), p=1)


def source_opinions(
    problems: Sequence[Problem], saved: Sequence[bool], is_unknown: Tensor
) -> Opinions:
    """One problem per backbone, on its principal components. The `saved` reach the consensus.

    They relabel the target together, once from the clusters and once from the centred opinion.
    That lets large classes swallow small ones, so the source's own word keeps half of the weight.
    The rows that `is_unknown` [n] marks are held in the last class.
    """
    looks, voters, level, whitened = [], [], [], []
    for problem in problems:
        source, labels, _, target, _, _, classes = problem
        placed, cosines = cluster(problem, ignored=is_unknown)
        voters.append(kernel_voter(placed.source, labels, placed.target, classes))
        whitened.append(centred(placed.target))
        alone = ridge_votes(source, labels, target, classes, SOURCE_RIDGE)
        looks.append(Opinion(alone, cosines, relabel(voters[-1:], cosines, is_unknown)))
        votes = ridge_votes(centred(source), labels, centred(target), classes, SOURCE_RIDGE)
        level.append(probabilities(votes))
    alone, cosines, clustered = (torch.stack(votes) for votes in zip(*looks, strict=True))
    weights = weigh(list(compress(looks, saved)))
    starts = [weighted(list(compress(votes, saved)), weights) for votes in (cosines, level)]
    first, second = (
        probabilities(relabel(list(compress(voters, saved)), start, is_unknown, weights))
        for start in starts
    )
    in_use = torch.special.entr(first.argmax(dim=1).bincount() / len(first)).sum().exp()
    coverage = min(1, (float(in_use) - 1) / max(len(problems[0].labels.unique()) - 1, 1))
    own = probabilities(alone) + coverage * torch.stack(level)
    parts = first + coverage * (second + starts[1]), own[torch.tensor(saved)].sum(dim=0)
    consensus = torch.stack([F.normalize(part, p=1) for part in parts]).mean(dim=0)
    consensus[is_unknown] = first[is_unknown]
    return Opinions(
        probabilities(alone),
        torch.stack(level),
        probabilities(clustered),
        consensus,
        coverage,
        whitened,
    )


def name_opinion(features: Sequence[Tensor], similarities: Tensor) -> Tensor:
    """Probabilities [n, K] from the cosines [n, K] of images to names, and each view's features.

    Some names lie near every image of a kind, so each name's mean cosine is taken out.
    """
    classes, nothing = similarities.shape[1], torch.zeros(0, dtype=torch.long)
    usual = similarities.sum(dim=0) / (len(similarities) + 1)
    voters = [kernel_voter(rows[:0], nothing, centred(rows), classes) for rows in features]
    nobody = torch.zeros(len(similarities), dtype=torch.bool)
    return probabilities(relabel(voters, similarities - usual, nobody))
