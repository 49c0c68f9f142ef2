"""What random answers prove about new images, whenever the user stops.

The answers are looked at after a few fixed numbers of images, and those looks share the risk. An
image with no answer counts against the model at one end of an interval and for it at the other, so
neither skipping nor stopping between two looks can bend it.
"""

import math
from typing import Any

import numpy as np

Array = np.ndarray

RISK = 0.05
# Each look's share of the risk. The last, at the end of the list, has the rest. With a third,
# thirty right answers show 85%.
LOOKS = {30: 1 / 3, 60: 1 / 3, 120: 1 / 6}


def lower_bound(hits: Any, count: Any, risk: float) -> Any:
    """Clopper and Pearson's: the p at which P(`hits` or more in `count`) = `risk`."""
    from scipy.special import betaincinv  # A page needs only the constants.

    return np.where(hits > 0, betaincinv(np.maximum(hits, 1), count - hits + 1, risk), 0)


def interval(is_right: Array, is_wrong: Array) -> list[float]:
    """For the accuracy, from masks [a] over the audit's whole list."""
    looks = {size: share for size, share in LOOKS.items() if size < len(is_right)}
    looks[len(is_right)] = 1 - sum(looks.values())

    def least(is_so: Array) -> float:
        bounds = (lower_bound(is_so[:n].sum(), n, share * RISK / 2) for n, share in looks.items())
        return float(max(bounds))

    return [least(is_right), 1 - least(is_wrong)]


def fewest_for(precision: float, risk: float = RISK) -> int:
    """How many answers, all of them right, it takes to show `precision`."""
    return math.ceil(math.log(risk) / math.log(precision))


def rule_looks(listed: int, precision: float) -> list[int]:
    """Those at which a rule could pass. The first is put off until a flawless model would."""
    looks = [*(size for size in LOOKS if size < listed), listed]
    while len(looks) > 1 and fewest_for(precision, RISK / len(looks)) >= looks[1]:
        looks.pop(0)
    looks[0] = max(looks[0], fewest_for(precision, RISK / len(looks)))
    return looks if looks[0] <= listed else []


def accepted_above(is_right: Array, confidence: Array, precision: float) -> dict[int, float]:
    """For each look that shows one, a confidence above which predictions keep `precision`.

    A look ranks its images [a] by `confidence`, and tests ever more of the surest until a test
    fails, which costs no further risk. It starts from as many as the look before it had.
    """
    looks, found = rule_looks(len(is_right), precision), {}
    for before, size in zip([0, *looks], looks, strict=False):
        order, risk = np.argsort(-confidence[:size], kind="stable"), RISK / len(looks)
        below, counts = np.append(confidence[order][1:], -1), np.arange(1, size + 1)
        is_tested = (counts >= max(before, fewest_for(precision, risk))) & (
            below < confidence[order]
        )
        passes = lower_bound(is_right[order].cumsum(), counts, risk)[is_tested] >= precision
        if passed := int(np.cumprod(passes).sum()):
            found[size] = float(below[is_tested][passed - 1])
    return found
