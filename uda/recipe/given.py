"""What the recipe is given."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from uda.functional.statistics import Statistics

NO_ROWS = torch.zeros(0, dtype=torch.long)


class Member(NamedTuple):
    """One backbone's features of the `target` [n, d] and of the `source` [m, d].

    `outside` [o, d] are labelled images like the target's that are not among them. `names` [K, d]
    are the class names in the same space. `statistics` are an earlier model's, of the task's first
    classes, and stand in for a source. A backbone that is not `saved` is only consulted. A
    model keeps its statistics under its `key`.
    """

    target: Tensor
    source: Tensor | None = None
    outside: Tensor | None = None
    names: Tensor | None = None
    statistics: Statistics | None = None
    saved: bool = True
    key: str = ""


class Given(NamedTuple):
    """`labels` [m] and `outside_labels` [o] are class numbers, and `groups` [m] numbers sources.

    With `unknown`, the last class is for images of no other, which the recipe `searches` for.
    `earlier` [n, K] are the logits of an earlier model, with −inf for a class that it lacks.
    The rows `set_aside` [u] are the audit's.
    """

    views: Sequence[Member]
    classes: Sequence[str]
    labels: Tensor = NO_ROWS
    groups: Tensor | None = None
    outside_labels: Tensor = NO_ROWS
    unknown: bool = False
    earlier: Tensor | None = None
    set_aside: Tensor = NO_ROWS
    searches: bool = True
