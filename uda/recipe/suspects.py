"""Which source labels look wrong."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from uda.recipe.kernel import kernel_voter
from uda.recipe.opinions import centred

CLEAR_LEAD = 0.2


class Suspects(NamedTuple):
    """Source `rows`, likeliest first, with their `suggestions`. The first `doubted` look wrong."""

    rows: list[int]
    suggestions: list[int]
    doubted: int


def find_suspects(features: Sequence[Tensor], labels: Tensor, classes: int) -> Suspects:
    """Every row of each view's [m, d], by how far the others prefer another class to its label."""
    rows = torch.cat([centred(own) for own in features], dim=1) / len(features) ** 0.5
    votes = kernel_voter(rows[:0], labels[:0], rows, classes)(labels)
    own = votes.gather(1, labels[:, None]).squeeze(1)
    rival, suggestions = votes.scatter(1, labels[:, None], -torch.inf).max(dim=1)
    lead = rival - own
    doubted = labels[lead > CLEAR_LEAD].bincount(minlength=classes)
    # A class that is mostly doubted is rare or hard to see, and dropping its rows would lose it.
    is_spared = (2 * doubted > labels.bincount(minlength=classes))[labels]
    lead = lead.where(~is_spared, CLEAR_LEAD * lead.tanh())
    order = lead.argsort(descending=True, stable=True)
    return Suspects(order.tolist(), suggestions[order].tolist(), int((lead > CLEAR_LEAD).sum()))
