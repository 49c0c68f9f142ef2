"""Label-free signs that a prediction is right, from the opinions of two backbones."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from uda.functional.labelling import Opinion, weigh, weighted

# Adaptation is given up where the classes in use shrink to this share, among backbones that
# disagree; or where it splits what backbones agreed on, and loses this much of their agreement.
COLLAPSED, DISAGREE, AGREE, LOST = 0.6, 0.5, 0.75, 0.15


def signs(opinions: Sequence[Opinion], predicted: Tensor) -> Tensor:
    """[n, 10] for the classes `predicted` [n]: two leads of each image, the rest of the run."""
    weights = weigh(opinions)
    alone, centres, adapted = (weighted(scores, weights) for scores in zip(*opinions, strict=True))
    classes, used = alone.shape[1], classes_in_use(predicted)
    either = torch.stack([opinion.alone for opinion in opinions]).mean(dim=0)
    first, second = (o.adapted.argmax(dim=1).bincount(minlength=classes) for o in opinions)
    agreed, room = agreement([opinion.alone for opinion in opinions]), 1 - 1 / classes
    shared = {
        "support from the source": either.gather(1, predicted.view(-1, 1)).mean() / room,
        "lead over other centres": lead(centres, predicted).mean() * room,
        "collapse": math.log(used / classes_in_use(either.argmax(dim=1))),
        "agreement before adapting": 1 - (1 - agreed) / room,
        "scarcity of neighbours": min(0.5, (used / len(predicted)) ** 0.5),
        "agreement through collapse": (1 - agreed) * (first @ second) / len(predicted) ** 2,
        "chance of a guess": 1 / classes,
        "constant": 1,
    }
    own = torch.stack([lead(adapted, predicted), lead(alone, predicted)], dim=1)
    return torch.cat([own, torch.tensor(list(map(float, shared.values()))).expand(len(own), -1)], 1)


def looks_harmful(opinions: Sequence[Opinion], adapted: Tensor, source_only: Tensor) -> bool:
    """The two ways in which adaptation is known to fail, from both models' classes [n]."""
    before, after = (
        agreement([o.alone for o in opinions]),
        agreement([o.adapted for o in opinions]),
    )
    growth = classes_in_use(adapted) / classes_in_use(source_only)
    has_collapsed = growth < COLLAPSED and before < DISAGREE
    return has_collapsed or (growth > 1 and before > max(AGREE, after + LOST))


def lead(scores: Tensor, predicted: Tensor) -> Tensor:
    """The scores [n, K] of each row's predicted class [n], less those of its strongest rival."""
    rows = predicted.view(-1, 1)
    return scores.gather(1, rows).squeeze(1) - scores.scatter(1, rows, -torch.inf).amax(dim=1)


def agreement(scores: Sequence[Tensor]) -> float:
    first, second = (own.argmax(dim=1) for own in scores)
    return float((first == second).double().mean())


def classes_in_use(predicted: Tensor) -> float:
    """exp(entropy of the class shares): K if they are even, 1 if all agree."""
    return float(torch.special.entr(predicted.bincount() / len(predicted)).sum().exp())
