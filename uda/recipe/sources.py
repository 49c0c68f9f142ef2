"""The labelled rows that the recipe starts from: a source, or whatever stands in for one."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.data.sampling import evenly
from uda.functional.schedules import sample_rows
from uda.recipe.given import NO_ROWS, Given
from uda.recipe.head import BLOCK, unit_features
from uda.recipe.kernel import fit_ridge
from uda.recipe.memory import recall, recalled_labels
from uda.recipe.opinions import SOURCE_RIDGE, name_opinion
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

    def balanced(self) -> "Source":
        """Each class's rows are repeated to about the mean size, so that a rare one has a voice."""
        by_class = [(self.labels == number).nonzero()[:, 0] for number in self.labels.unique()]
        size = len(self.labels) / len(by_class)
        repeats = [own.repeat(max(round(size / len(own)), 1) - 1) for own in by_class]
        return self.only(torch.cat([torch.arange(len(self.labels)), *repeats]))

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


def pool_rows(given: Given, source: Source, limit: int) -> Tensor:
    """Of the target. A large one gives as many of each class, by the source's word for them."""
    count = len(given.views[0].target)
    if count <= limit or not len(source.labels):
        return sample_rows(count, limit)
    rows, labels, _ = source.balanced()
    centre, weights = fit_ridge(unit_features(rows), labels, len(given.classes), SOURCE_RIDGE)
    blocks = zip(*(view.target.split(BLOCK) for view in given.views), strict=True)
    return _evenly(
        torch.cat([((unit_features(b) - centre) @ weights).argmax(1) for b in blocks]), limit
    )


def surer_half(opinion: Tensor, number: int) -> Tensor:
    """Of the rows that `opinion` [n, K] gives to this class, surest first."""
    sureness, guesses = opinion.max(dim=1)
    rows = (guesses == number).nonzero().squeeze(1)
    return rows[sureness[rows].argsort(descending=True, stable=True)][: (len(rows) + 1) // 2]


def _capped(source: Source) -> Source:
    """A large source keeps as many rows of each class, so that rare ones lose none."""
    return source.only(_evenly(source.labels, MAX_ROWS))


def _evenly(labels: Tensor, limit: int) -> Tensor:
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return torch.tensor(evenly(labels.tolist(), shuffled.tolist(), limit), dtype=torch.long)
