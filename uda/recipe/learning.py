"""The recipe's one way in: `study(given).learn(answers)`."""

from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.functional.schedules import sample_rows
from uda.functional.statistics import Statistics
from uda.recipe.beliefs import Prior, combine, kernels_for
from uda.recipe.findings import Findings, assess, cannot_tell, distance, looks_harmful
from uda.recipe.given import Given, Member
from uda.recipe.head import HeadFitter, Readout, unit_features
from uda.recipe.labelling import Labeller
from uda.recipe.memory import has_moved, remember
from uda.recipe.newcomers import Newcomers
from uda.recipe.opinions import Opinions, centred, evened, source_opinions
from uda.recipe.review import review_order
from uda.recipe.sources import Source, by_names, given_source, pool_rows, with_borrowed
from uda.recipe.suspects import Suspects

POOL = 3000


class Outcome(NamedTuple):
    """`predicted` [n] and `confidence` [n] are the head's. `beliefs` [n, K] hold the answers."""

    head: Readout
    predicted: Tensor
    confidence: Tensor
    beliefs: Tensor
    findings: Findings
    review: list[int]


@dataclass(frozen=True)
class Study:
    """All that does not depend on the answers. It is about a pool of images: a sample of the
    target, whose `rows` [p] come first, and then the labelled images outside it."""

    given: Given
    rows: Tensor
    pool: list[Tensor]
    source: Source
    opinions: Opinions
    prior: Prior
    newcomers: Newcomers
    fitter: HeadFitter
    suspects: Suspects
    distance: float
    fell_back: bool
    is_kept: bool  # An earlier model's opinion, as it was.

    @property
    def source_only(self) -> Readout:
        return self.fitter.source_only

    @torch.no_grad()
    def learn(self, answers: Tensor | None = None) -> Outcome:
        """`answers` [n] are the classes of target images, and −1 where there is none."""
        targets = [view.target for view in self.given.views if view.saved]
        answers = torch.full((len(targets[0]),), -1) if answers is None else answers
        answered, places, labels = self._placed(answers)
        doubts = self._beliefs(places, labels)
        beliefs = doubts if len(labels) else self.prior.opinions[0]
        beliefs = beliefs if self.is_kept else evened(beliefs)
        taught = unit_features([rows[answered] for rows in targets])
        taught = torch.cat([taught, self.fitter.pool[len(self.rows) :]])
        fell_back = self.fell_back and not len(labels)
        # Answers spread through the pool, so a head does better on its rows than on new images.
        apart = self._is_set_aside & bool(len(labels))
        head = self.source_only if fell_back else self.fitter.fit(beliefs, taught, labels, apart)
        everywhere = head.logits(targets).softmax(dim=1)
        confidence, predicted = everywhere.max(dim=1)
        everywhere[self.rows] = beliefs[: len(self.rows)]
        everywhere[answered] = F.one_hot(answers[answered], beliefs.shape[1]).float()
        findings = self._findings(answers)
        findings = findings.after_falling_back() if fell_back else findings
        review = self._review(doubts, places)
        return Outcome(head, predicted, confidence, everywhere, findings, review)

    @torch.no_grad()
    def judge(self, predicted: Tensor, answers: Tensor | None = None) -> tuple[Findings, list[int]]:
        """The findings and the review order for another model's classes `predicted` [n]."""
        answers = torch.full_like(predicted, -1) if answers is None else answers
        _, places, labels = self._placed(answers)
        beliefs = self._beliefs(places, labels)
        theirs = F.one_hot(predicted[self.rows], beliefs.shape[1])
        beliefs[: len(self.rows)] = (beliefs[: len(self.rows)] + theirs) / 2
        return self._findings(answers), self._review(beliefs, places)

    def statistics(self, outcome: Outcome) -> dict[str, Statistics]:
        """What a model stores of each view, for an update without source images."""
        guesses = torch.cat([outcome.beliefs[self.rows].argmax(dim=1), self.given.outside_labels])
        known = len(self.given.classes) - self.given.unknown
        parts = zip(self.given.views, self.source.features, self.pool, strict=True)
        return {
            view.key or f"member {number}": remember(own, self.source.labels, pool, guesses, known)
            for number, (view, own, pool) in enumerate(parts)
        }

    @property
    def _is_set_aside(self) -> Tensor:
        """For each of the pool [p]."""
        return F.pad(
            torch.isin(self.rows, self.given.set_aside), (0, len(self.given.outside_labels))
        )

    def _placed(self, answers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The answered target rows, and the place in the pool and class of every labelled image.

        For an image that is not in the pool, the most similar one there stands in.
        """
        answered = (answers >= 0).nonzero().squeeze(1)
        places = torch.full_like(answers, -1).index_copy(0, self.rows, torch.arange(len(self.rows)))
        if len(strays := answered[places[answered] < 0]):
            features = unit_features([view.target[strays] for view in self.given.views])
            pool = unit_features(self.pool)[: len(self.rows)]
            places[strays] = torch.cat([(own @ pool.T).argmax(1) for own in features.split(POOL)])
        places = torch.cat([places[answered], torch.arange(len(self.rows), len(self.pool[0]))])
        return answered, places, torch.cat([answers[answered], self.given.outside_labels])

    def _beliefs(self, places: Tensor, labels: Tensor) -> Tensor:
        kept = sample_rows(len(places), POOL)
        places, labels = places[kept], labels[kept]
        opinions = self.newcomers.let_in(self.prior.opinions, places, labels)
        return combine(self.prior._replace(opinions=opinions), places, labels)

    def _review(self, beliefs: Tensor, places: Tensor) -> list[int]:
        copies = self.pool[0].unique(dim=0, return_inverse=True)[1]
        barred = self._is_set_aside.nonzero().squeeze(1)
        order = review_order(self.prior.kernels.sum(dim=0), beliefs, places, copies, barred)
        return self.rows[order].tolist()

    def _findings(self, answers: Tensor) -> Findings:
        if len(self.pool) < 2:
            return cannot_tell("There is no second backbone to compare with.")
        if not len(self.given.labels):
            # Whatever stands in for them came from one model, whose errors all backbones inherit.
            return cannot_tell("There are no source images to check the predictions against.")
        taught = int((answers >= 0).sum()) + len(self.given.outside_labels)
        return assess(self.opinions, self.distance, taught)


@torch.no_grad()
def study(given: Given) -> Study:
    """All views have a source, or all statistics, or there are names or earlier logits."""
    given = _with_bounded_outside(given)
    source, suspects = given_source(given)
    rows = pool_rows(given, source, POOL)
    classes, saved = len(given.classes), [view.saved for view in given.views]
    pool = [_pooled(view, rows) for view in given.views]
    hints = by_names(given, pool)
    if given.earlier is not None:
        answered = F.one_hot(given.outside_labels, classes)
        hints.append(torch.cat([given.earlier[rows].float().softmax(dim=1), answered]))
    if not len(given.labels):
        source = with_borrowed(source, pool, torch.stack(hints).mean(0), classes - given.unknown)
    problems = (even := source.balanced()).problems(pool, classes)
    labeller = Labeller(unknown=given.unknown and given.searches)
    is_unknown = labeller.unknown_rows(list(compress(problems, saved)))
    if given.unknown and not given.searches and given.earlier is not None:
        is_unknown = hints[-1].argmax(dim=1) == classes - 1
    opinions = source_opinions(problems, saved, is_unknown)
    saved_source, saved_pool = (list(compress(own, saved)) for own in (even.features, pool))
    fitter = HeadFitter(
        unit_features(saved_source), even.labels, unit_features(saved_pool), opinions.consensus
    )

    joined = unit_features(source.features), source.labels, unit_features(pool)
    is_update = given.earlier is not None and given.views[0].statistics is not None
    fell_back = len(given.labels) > 0 and not given.unknown and looks_harmful(opinions)
    is_kept = is_update and not has_moved(*joined, hints[-1])
    if fell_back:
        first = F.linear(fitter.pool, *fitter.source_only).softmax(dim=1)
    elif is_kept:
        first = hints[-1]  # The model knows such images, and may have been taught them.
    else:
        first = opinions.consensus
    rivals = torch.stack([*opinions.alone, *opinions.centred, *opinions.clustered, *hints])
    prior = Prior(
        torch.cat([first[None], rivals]),
        torch.tensor([len(rivals) / 2] + [1.0] * len(rivals)),
        kernels_for([centred(own) for own in pool], opinions.whitened, rivals),
    )
    newcomers = Newcomers.of(*joined, first, given.unknown)
    far = fmean(map(distance, source.features, pool))
    parts = opinions, prior, newcomers, fitter, suspects, far, fell_back, is_kept
    return Study(given, rows, pool, source, *parts)


def _with_bounded_outside(given: Given) -> Given:
    kept = sample_rows(len(given.outside_labels), POOL)
    views = [v if v.outside is None else v._replace(outside=v.outside[kept]) for v in given.views]
    return given._replace(views=views, outside_labels=given.outside_labels[kept])


def _pooled(view: Member, rows: Tensor) -> Tensor:
    outside = [] if view.outside is None else [view.outside]
    return F.normalize(torch.cat([view.target[rows], *outside]).float())
