"""What can be said of predictions that nobody has measured."""

from itertools import combinations, product
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from uda.recipe.opinions import Opinions

FOREIGN_KAPPA, FOREIGN_DISTANCE = 0.25, 2.0
AGREED, LOST = 0.75, 0.1
NOT_MEASURED = (
    "The accuracy has not been measured. Sixty random answers measure it, in the page of "
    "`uda review` or with `uda audit`."
)


class Findings(NamedTuple):
    """Named as in result.json. Only an audit makes a run reliable."""

    verdict: str
    verdict_reasons: list[str]
    fell_back: bool = False

    def after_falling_back(self) -> "Findings":
        why = "Adapting split images that the backbones agreed on, so the model is source only."
        return self._replace(verdict_reasons=[*self.verdict_reasons, why], fell_back=True)


def cannot_tell(why: str) -> Findings:
    return Findings("check", [NOT_MEASURED, why])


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


def assess(opinions: Opinions, far: float, taught: int) -> Findings:
    """Whether the pool is plainly of other things. `far` is its `distance`."""
    if taught:
        return cannot_tell(f"Your {taught:,} answers taught the model, so they cannot measure it.")
    kinds = (opinions.alone, opinions.centred, opinions.clustered)
    guesses = torch.stack([own.argmax(dim=2) for own in kinds], dim=1)
    weights = torch.tensor([1, opinions.coverage, 1]) / (2 + opinions.coverage)
    pairs = [kappa(*two) for views in combinations(guesses, 2) for two in product(*views)]
    between = float(weights @ torch.tensor(pairs).view(-1, 3, 3).mean(dim=0) @ weights)
    if between + guesses.shape[2] ** -0.5 < FOREIGN_KAPPA and far > FOREIGN_DISTANCE:
        reason = (
            "The images look nothing like the source's, and unrelated backbones agree on them "
            "hardly more than by chance, so they seem to be of other things. If they do show its "
            "classes, teach it some answers."
        )
        return Findings("unreliable", [NOT_MEASURED, reason])
    return cannot_tell("Teaching it ten answers first helps more than any setting.")
