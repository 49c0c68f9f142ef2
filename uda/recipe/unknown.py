"""Which target images belong to no class of the source."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.structure import class_sums
from uda.recipe.propagation import Problem, cluster

NEIGHBOURS, MAX_NEIGHBOUR_POOL = 8, 5000
# Familiarity is measured against that of a typical known image: this quantile of the target's.
TYPICAL = 0.85
# Under STRANGE lie few known images. As more than FEW do, up to MANY, the cut rises through CUTS.
STRANGE, FEW, MANY, CUTS = 0.27, 0.08, 0.2, (0.22, 0.52)


def familiarity(problem: Problem, shrinkage: float) -> Tensor:
    """cos₁ − cos₂/2 [n], between the mean of an image's neighbours and its two nearest classes.

    The classes' means are the labelled images', since a centre that adapts would move onto
    whatever unknown images lie near it.
    """
    placed = cluster(problem, 1, shrinkage).problem
    sums, counts = class_sums(*placed.known, problem.classes)
    means, target = F.normalize(sums[counts.view(-1) > 0]), placed.target
    pool = target[:: -(-len(target) // MAX_NEIGHBOUR_POOL)]
    count = max(1, min(NEIGHBOURS, len(pool) // len(means)))
    smoothed = [pool[(rows @ pool.T).topk(count).indices].mean(1) for rows in target.split(1024)]
    cosines = F.pad(F.normalize(torch.cat(smoothed)) @ means.T, (0, 1))
    first, second = cosines.topk(2).values.unbind(dim=1)
    return first - second / 2


def strange_share(scores: Tensor) -> float:
    """The share of images that are plainly unlike every class, from their familiarity [n]."""
    return float((scores < STRANGE * scores.quantile(TYPICAL)).double().mean())


def find_unknown(scores: Tensor) -> Tensor:
    """A mask [n]. The commoner unknown images seem, the less it takes to be called one."""
    prevalence = min(max((strange_share(scores) - FEW) / (MANY - FEW), 0), 1)
    return scores < (CUTS[0] + prevalence * (CUTS[1] - CUTS[0])) * scores.quantile(TYPICAL)
