"""What can be said of predictions that nobody has measured."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from uda.recipe.opinions import Opinions

RELIABLE = 0.65
HOW_TO_MEASURE = "Answer the first 60 rows of audit.csv, and `uda audit` will measure it."


class Findings(NamedTuple):
    """Named as in result.json. The estimate is over all target images."""

    verdict: str
    estimated_accuracy: float | None
    estimated_accuracy_range: list[float] | None
    verdict_reasons: list[str]
    fell_back: bool = False


def cannot_tell(why: str) -> Findings:
    reasons = [f"The accuracy has not been measured. {HOW_TO_MEASURE}", why]
    return Findings("check", None, None, reasons)


def kappa(first: Tensor, second: Tensor) -> float:
    """Cohen's: the agreement of two lists of classes [n] beyond what their shares alone would give."""
    classes = int(max(first.max(), second.max())) + 1
    shares = [guesses.bincount(minlength=classes) / len(guesses) for guesses in (first, second)]
    chance = float(shares[0] @ shares[1])
    return (float((first == second).double().mean()) - chance) / max(1 - chance, 1e-6)


def assess(
    opinions: Opinions, predicted: Tensor, answers: Tensor, classes: Sequence[str]
) -> Findings:
    guesses = torch.stack(opinions[:3], dim=1).argmax(dim=3)
    pairs = [kappa(a, b) for one, other in combinations(guesses, 2) for a in one for b in other]
    agreement = sum(pairs) / len(pairs)
    low, high = max(agreement, 0.2), min(1, 0.75 + agreement / 2)
    verdict = "reliable" if agreement > RELIABLE else "check"
    reasons = [f"The accuracy has not been measured. {HOW_TO_MEASURE}"]
    return Findings(verdict, (low + high) / 2, [low, high], reasons)
