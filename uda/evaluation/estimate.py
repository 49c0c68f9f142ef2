"""From signs to each prediction's chance of being right, and to the accuracy with its range.

    chance_i = σ(signs_i·w + b),   b ~ N(0, s²)

b is what the signs miss about a run as a whole. The range is even in arcsin √accuracy, on which
scale the fit's errors are about as large for good runs as for poor ones.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Fit(NamedTuple):
    weights: tuple[float, ...]
    reach: float  # Half the range, in radians.


# Printed by benchmarks/fit_estimate.py: for a pair of backbones, and for one with an outsider.
PAIR = Fit((1.92, 1.3, 6.09, -0.18, 0.79, 0.22, 1.71, -3.97, 0.19, -2.15), 0.145)
SINGLE = Fit((2.33, 2.4, 0.6, 2.65, 2.19, -0.14, 0.79, -2.78, 0.27, -0.91), 0.14)

OFFSET_SPREAD = 0.7
CHANCE_DEVIATIONS = 1.28


class Estimate(NamedTuple):
    accuracy: float
    low: float
    high: float
    chances: Tensor


def estimate(odds: Tensor, reach: float, tried_odds: Tensor, were_right: Tensor) -> Estimate:
    """Log-odds [n] of the predictions to judge, and [a] of others whose outcome is known.

    The outcomes update b by Bayes' rule. Each is weighed against its own odds, so it does no harm
    that they were chosen for being doubtful. The range also allows for chance among n images.
    """
    offsets = torch.linspace(-5, 5, 201)
    fits = F.logsigmoid((tried_odds + offsets.view(-1, 1)) * (2 * were_right - 1)).sum(dim=1)
    belief = (fits - (offsets / OFFSET_SPREAD).square() / 2).softmax(dim=0)
    offset = belief @ offsets
    narrowing = float(belief @ (offsets - offset).square()) ** 0.5 / OFFSET_SPREAD
    accuracy = float((chances := (odds + offset).sigmoid()).mean())
    half = math.hypot(reach * narrowing, CHANCE_DEVIATIONS / (2 * len(odds) ** 0.5))
    angle = math.asin(accuracy**0.5)
    low, high = (math.sin(a) ** 2 for a in (max(angle - half, 0), min(angle + half, math.pi / 2)))
    return Estimate(accuracy, low, high, chances)
