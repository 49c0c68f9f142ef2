"""What can be said of predictions that nobody has measured."""

from collections.abc import Callable
from itertools import combinations, product
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from uda.recipe.opinions import Opinions

RELIABLE_KAPPA = 0.63
FOREIGN_KAPPA, FOREIGN_DISTANCE = 0.25, 2.0
HEADROOM = 1 / 3  # A committee can be right on this many more images than its members agree on.
AGREED, LOST = 0.75, 0.1
NOT_MEASURED = (
    "The accuracy has not been measured. Sixty random answers measure it, in the page of "
    "`uda review` or with `uda audit`."
)


class Findings(NamedTuple):
    """Named as in result.json. The estimate is only the middle of the range."""

    verdict: str
    estimated_accuracy: float | None
    estimated_accuracy_range: list[float] | None
    verdict_reasons: list[str]
    fell_back: bool = False

    def after_falling_back(self) -> "Findings":
        why = "Adapting split images that the backbones agreed on, so the model is source only."
        return self._replace(verdict_reasons=[*self.verdict_reasons, why], fell_back=True)


def cannot_tell(why: str) -> Findings:
    return Findings("check", None, None, [NOT_MEASURED, why])


def agreement(first: Tensor, second: Tensor) -> float:
    return float((first == second).double().mean())


def kappa(first: Tensor, second: Tensor) -> float:
    """Cohen's: how far two lists of classes [n] agree beyond chance. A collapse has 0."""
    classes = int(max(first.max(), second.max())) + 1
    ours, theirs = (own.bincount(minlength=classes).double() / len(own) for own in (first, second))
    chance = float(ours @ theirs)
    return (agreement(first, second) - chance) / max(1 - chance, 1e-6)


def distance(source: Tensor, target: Tensor) -> float:
    """From a typical unit row of `target` to the source, where two source rows are 1 apart."""
    nearest = torch.cat([(rows @ source.T).amax(dim=1) for rows in target.split(256)])
    return float((1 - nearest.median()) / (1 - source.mean(dim=0).square().sum()).clamp(min=1e-6))


def looks_harmful(opinions: Opinions) -> bool:
    """Whether clustering split what the backbones agreed on, as on a target of very few classes."""
    if len(opinions.alone) < 2:
        return False
    before, after = (
        fmean(agreement(*pair) for pair in combinations(own.argmax(dim=2), 2))
        for own in (opinions.alone, opinions.clustered)
    )
    return before > max(AGREED, after + LOST)


def assess(opinions: Opinions, predicted: Tensor, far: float, taught: int) -> Findings:
    """Of the pool's classes `predicted` [n]. `far` is its `distance`; `taught` counts answers."""
    kinds = (opinions.alone, opinions.centred, opinions.clustered)
    guesses = torch.stack([own.argmax(dim=2) for own in kinds], dim=1)
    weights = torch.tensor([1, opinions.coverage, 1]) / (2 + opinions.coverage)

    def between(measure: Callable[[Tensor, Tensor], float]) -> tuple[float, float]:
        """Its mean between one backbone's opinions and another's, and with the predictions."""
        pairs = [measure(*two) for views in combinations(guesses, 2) for two in product(*views)]
        ours = [measure(own, predicted) for own in guesses.flatten(0, 1)]
        pair_means = torch.tensor(pairs).view(-1, 3, 3).mean(dim=0)
        our_means = torch.tensor(ours).view(-1, 3).mean(dim=0)
        return float(weights @ pair_means @ weights), float(weights @ our_means)

    (backbones, model), agreed, luck = between(kappa), between(agreement), len(predicted) ** -0.5
    low = max(0, min(backbones, model) - luck)
    high = 1 if taught else min(1, min(agreed) + max(HEADROOM, luck))
    reasons = [
        NOT_MEASURED,
        f"Unrelated backbones agree on {agreed[0]:.0%} of the images. On a scale where chance is 0 "
        f"and full agreement 1, that is {max(backbones, 0):.2f}.",
    ]
    verdict = "check"
    if low > RELIABLE_KAPPA and far < 1 and opinions.coverage > 1 / 2:
        verdict = "reliable"
        reasons.append("That is far beyond chance, and the images look like the source's.")
    elif backbones + luck < FOREIGN_KAPPA and far > FOREIGN_DISTANCE and not taught:
        verdict = "unreliable"
        reasons.append(
            "The images look nothing like the source's either, and seem to be of other things. "
            "If they do show its classes, teach it some answers."
        )
    elif taught:
        reasons.append(
            f"Your {taught:,} answers taught the model, so they cannot also measure it. The range "
            "starts where it would without them, and is likely to start too low."
        )
    else:
        reasons.append(
            "That does not show the predictions to be right, or wrong. Teaching it ten answers "
            "helps more than any setting."
        )
    return Findings(verdict, (low + high) / 2, [low, high], reasons)
