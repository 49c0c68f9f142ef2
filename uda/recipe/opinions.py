"""What the source, the clusters and the class names say of the target, before any answer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.kernel import Voter, kernel_voter, ridge_votes
from uda.functional.labelling import Labeller, Opinion, weigh, weighted
from uda.functional.propagation import Problem, cluster

SHARPNESS = 10  # From votes, which lie between 0 and 1, to logits.
ROUNDS = 5


class Opinions(NamedTuple):
    """Class probabilities [views, n, K] of each backbone, and their `consensus` [n, K].

    They are from the source `alone`, with each domain's mean taken out, and from the clusters.
    """

    alone: Tensor
    centred: Tensor
    clustered: Tensor
    consensus: Tensor


def centred(rows: Tensor) -> Tensor:
    return F.normalize(rows - rows.mean(dim=0))


def probabilities(votes: Tensor) -> Tensor:
    return (SHARPNESS * votes).softmax(dim=-1)


def source_opinions(problems: Sequence[Problem], saved: Sequence[bool], unknown: bool) -> Opinions:
    """One problem per backbone, on its principal components. The `saved` reach the consensus."""
    own = [number for number, is_saved in enumerate(saved) if is_saved]
    is_unknown = Labeller(unknown=unknown).unknown_rows([problems[number] for number in own])
    looks, voters, uncentred = [], [], []
    for problem in problems:
        source, labels, _, target, _, _, classes = problem
        placed, cosines = cluster(problem, ignored=is_unknown)
        voters.append(kernel_voter(placed.source, labels, placed.target, classes))
        alone = ridge_votes(source, labels, target, classes)
        looks.append(Opinion(alone, cosines, relabel(voters[-1:], cosines, is_unknown)))
        uncentred.append(ridge_votes(centred(source), labels, centred(target), classes))
    weights = weigh([looks[number] for number in own])
    start = weighted([looks[number].centres for number in own], weights)
    joint = relabel([voters[number] for number in own], start, is_unknown, weights)
    votes = [[look.alone for look in looks], uncentred, [look.adapted for look in looks]]
    return Opinions(*(probabilities(torch.stack(v)) for v in votes), probabilities(joint))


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
