"""Near copies of images, such as those saved again or resized, found by their features."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.data.domain import Domain
from uda.data.summary import HARMFUL_OVERLAPS
from uda.errors import some
from uda.messages import log

# Cosine distances, chosen on DINOv2's features of products, cells and cracks.
NEAR, ALIKE, CLEAR_RATIO = 0.1, 0.02, 1 / 3
MOST_COMPARED, FEWEST_ALIKE = 2000, 5
BLOCK_VALUES = 2**24


def originals_of(features: Tensor, others: Tensor) -> Tensor:
    """For each of `features` [n, d], the row of `others` [m, d] that it copies, or −1.

    With d₁ the distance to the nearest and d₂ that to the next, a copy has d₁ < NEAR and
    d₁ < CLEAR_RATIO · d₂. The ratio tells a copy from one of many look-alikes. The nearest's own
    copies do not count as the next.
    """
    features, others = _unit(features), _unit(others)
    found = torch.full((len(features),), -1, device=features.device)
    for rows in torch.arange(len(features)).split(max(1, BLOCK_VALUES // len(others))):
        distances = 1 - features[rows] @ others.T
        first, nearest = distances.min(dim=1)
        near = (first < NEAR).nonzero().squeeze(1)
        rows, distances = rows[near.cpu()], distances[near]
        first, nearest = first[near].clamp(min=1e-5), nearest[near]
        is_same = 1 - others[nearest] @ others.T <= first[:, None]
        second = distances.masked_fill(is_same, 2).amin(dim=1)
        found[rows] = torch.where(first < CLEAR_RATIO * second, nearest, -1)
    return found


def copies_of_one(features: Tensor) -> Tensor:
    """Which of `features` [n, d] lie within ALIKE of their median. Most do if most are copies."""
    features = _unit(features)
    return 1 - features @ _unit(features.median(dim=0, keepdim=True).values)[0] < ALIKE


def warn_of_copies(splits: Mapping[str, Domain], features: Mapping[str, Tensor]) -> None:
    """`features` are a pretrained network's, by split, with a row for each of the split's images.

    A long split is judged by an even sample of it.
    """
    for first, second, harm in HARMFUL_OVERLAPS:
        if first in features and second in features:
            step = math.ceil(len(splits[first]) / MOST_COMPARED)
            compared = splits[first].subset(range(0, len(splits[first]), step))
            originals = originals_of(features[first][::step], features[second])
            if pairs := _pairs(compared, splits[second], originals):
                sampled = " sampled" if step > 1 else ""
                log.warning(
                    f"{len(pairs):,} of {len(compared):,}{sampled} {first} images are near copies "
                    f"of images in the {second}, which {harm}: {some(pairs, 3)}."
                )
    if "target" in features:
        target, rows = splits["target"], copies_of_one(features["target"]).nonzero()[:, 0].tolist()
        if len(rows) >= FEWEST_ALIKE and 2 * len(rows) > len(target):
            log.warning(
                f"{len(rows):,} of {len(target):,} target images are near copies of one "
                f"image, such as {target.samples[rows[0]].path}, which leaves little to adapt "
                "on. Keep one of them, and add other images."
            )


def _pairs(domain: Domain, other: Domain, originals: Tensor) -> list[str]:
    """Nothing if all are the very same files, since the task's check has named those."""
    rows = zip(domain.samples, originals.tolist(), strict=True)
    pairs = [(copy, other.samples[row]) for copy, row in rows if row >= 0]
    digests = {sample.digest for sample in other.samples}
    if all(copy.digest in digests for copy, _ in pairs):
        return []
    return [f"{copy.path} of {original.path}" for copy, original in pairs]


def _unit(features: Tensor) -> Tensor:
    return F.normalize(features.float(), dim=1)
