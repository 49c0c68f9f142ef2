"""The labelled rows that the recipe starts from: a source, or whatever stands in for one."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.recipe.given import NO_ROWS, Given
from uda.recipe.memory import recall, recalled_labels
from uda.recipe.opinions import name_opinion
from uda.recipe.propagation import Problem, reduced
from uda.recipe.suspects import Suspects, find_suspects

MAX_ROWS, COMPONENTS = 20_000, 256


class Source(NamedTuple):
    """Each view's unit `features` [m, d], with `labels` [m] and `groups` [m]."""

    features: list[Tensor]
    labels: Tensor
    groups: Tensor

    def only(self, rows: Tensor) -> "Source":
        return Source([own[rows] for own in self.features], self.labels[rows], self.groups[rows])

    def problems(self, targets: Sequence[Tensor], classes: int) -> list[Problem]:
        """One for each view, on its principal components."""
        plain = (
            Problem.plain(own, self.labels, target, classes)._replace(groups=self.groups)
            for own, target in zip(self.features, targets, strict=True)
        )
        return [reduced(problem, COMPONENTS) for problem in plain]


def given_source(given: Given) -> tuple[Source, Suspects]:
    """The source less its suspects, or else rows drawn from an earlier model's statistics."""
    sources = [F.normalize(view.source.float()) for view in given.views if view.source is not None]
    if len(given.labels):
        groups = torch.zeros_like(given.labels) if given.groups is None else given.groups
        suspects = find_suspects(sources, given.labels, len(given.classes))
        kept = torch.ones(len(groups), dtype=torch.bool)
        kept[suspects.rows[: suspects.doubted]] = False
        return _capped(Source(sources, given.labels, groups).only(kept)), suspects
    stored = [view.statistics for view in given.views if view.statistics]
    labels = recalled_labels(stored[0]) if stored else NO_ROWS
    drawn = [F.normalize(recall(own, labels, seed)) for seed, own in enumerate(stored)]
    features = drawn or [view.target[:0].float() for view in given.views]
    return _capped(Source(features, labels, torch.zeros_like(labels))), Suspects([], [], 0)


def by_names(given: Given, targets: Sequence[Tensor]) -> list[Tensor]:
    """An opinion [n, K] from each view that has the class names, given each view's unit rows."""
    known = len(given.classes) - given.unknown
    return [
        F.pad(name_opinion(targets, rows @ F.normalize(view.names[:known]).T), (0, given.unknown))
        for view, rows in zip(given.views, targets, strict=True)
        if view.names is not None
    ]


def with_borrowed(source: Source, targets: Sequence[Tensor], opinion: Tensor, known: int) -> Source:
    """A class with no rows takes the surer half of the images that `opinion` [n, K] gives it."""
    if (opinion.argmax(dim=1) == known).all():  # Even a wholly unknown target needs some row.
        opinion = opinion[:, :known]
    guesses = opinion.argmax(dim=1)
    lacking = set(guesses.tolist()) - set(source.labels.tolist()) - {known}
    rows = torch.cat([NO_ROWS, *(surer_half(opinion, number) for number in sorted(lacking))])
    return Source(
        [torch.cat([own, more[rows]]) for own, more in zip(source.features, targets, strict=True)],
        torch.cat([source.labels, guesses[rows]]),
        torch.cat([source.groups, torch.full_like(rows, len(source.groups.unique()))]),
    )


def surer_half(opinion: Tensor, number: int) -> Tensor:
    """Of the rows that `opinion` [n, K] gives to this class, surest first."""
    sureness, guesses = opinion.max(dim=1)
    rows = (guesses == number).nonzero().squeeze(1)
    return rows[sureness[rows].argsort(descending=True, stable=True)][: (len(rows) + 1) // 2]


def _capped(source: Source) -> Source:
    """A large source keeps as many rows of each class, so that rare ones lose none."""
    if len(source.labels) <= MAX_ROWS:
        return source
    shuffled = torch.randperm(len(source.labels), generator=torch.Generator().manual_seed(0))
    numbers, labels = source.labels.unique(), source.labels[shuffled]
    most = -(-MAX_ROWS // len(numbers))
    return source.only(torch.cat([shuffled[labels == number][:most] for number in numbers]))
