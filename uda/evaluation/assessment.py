"""Judge a model's target predictions by what two backbones say, with no scoring label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uda.evaluation.estimate import PAIR, SINGLE, estimate
from uda.evaluation.signs import agreement, looks_harmful, signs
from uda.evaluation.verdict import Findings, judge
from uda.functional.labelling import Labeller, weigh, weighted
from uda.functional.propagation import Problem, reduced
from uda.functional.unknown import familiarity, strange_share

JUDGE = Labeller(rounds=6, landmarks=512)
FOLDS = 3
# Source only must be this much likelier to be right to be preferred on that ground alone.
CLEAR_LEAD = 0.1
UNKNOWN_SIGN = 0.15
VOTE_SHARPNESS = 10


class Assessment(NamedTuple):
    """`beliefs` [n, K] are class probabilities, and `doubt` [n] is how split the votes are."""

    result: dict[str, Any]
    beliefs: Tensor
    doubt: Tensor


def assess(
    own: Sequence[Problem],
    outside: Problem | None,
    predicted: Tensor,
    source_only: Tensor | None,
    answers: Tensor,
    classes: Sequence[str],
    unknown: bool,
) -> Assessment:
    """`own` are the views of the model's backbones, and `outside` joins a single one.

    `predicted` [n] are the model's classes, `source_only` those to fall back on, and `answers` the
    user's labels, −1 where there is none. The estimate is for the images without an answer.
    """
    fit, labeller = SINGLE if outside else PAIR, JUDGE._replace(unknown=unknown)
    views = [reduced(view, labeller.components) for view in (*own, outside) if view]
    opinions, weights = labeller.opinions(views, len(own)), torch.tensor(fit.weights)
    fell_back = False
    if source_only is not None and not unknown and not len(views[0].answers):
        ours, theirs = ((signs(opinions, p) @ weights).sigmoid() for p in (predicted, source_only))
        is_behind = float((theirs - ours).mean()) > CLEAR_LEAD
        fell_back = is_behind or looks_harmful(opinions, predicted, source_only)
        predicted = source_only if fell_back else predicted
    is_open = (answers < 0) | (answers >= 0).all()
    tried_signs, were_right = _hide_answers(views, len(own), is_open, labeller, len(weights))
    odds = signs(opinions, predicted)[is_open] @ weights
    found = estimate(odds, fit.reach, tried_signs @ weights, were_right)
    chances = torch.where(predicted == answers, 0.99, 0.01)
    chances[is_open] = found.chances
    strange = 0 if unknown else strange_share(familiarity(views[len(own) - 1], labeller.shrinkage))
    agreed = agreement([opinion.adapted for opinion in opinions])
    seems_unknown = strange * (strange > UNKNOWN_SIGN)
    findings = Findings(
        found, agreed, predicted, views[0].labels, were_right, fell_back, seems_unknown
    )
    votes = VOTE_SHARPNESS * torch.stack([opinion.adapted for opinion in opinions]).mean(dim=0)
    rows, chances = predicted.view(-1, 1), chances.view(-1, 1)
    rivals = (1 - chances) * votes.scatter(1, rows, -torch.inf).softmax(dim=1)
    doubt = 1 - votes.softmax(dim=1).amax(dim=1)
    return Assessment(judge(findings, classes), rivals.scatter(1, rows, chances), doubt)


def _hide_answers(
    views: Sequence[Problem], own: int, is_open: Tensor, labeller: Labeller, width: int
) -> tuple[Tensor, Tensor]:
    """Predict each answered image without its answer → signs [a, width], and 1 where right [a]."""
    answers, found, were_right = views[0].answers, [torch.zeros(0, width)], [torch.zeros(0)]
    folds = answers.argsort(stable=True).argsort() % FOLDS
    for fold in folds.unique():
        hidden = folds == fold
        without = [
            view._replace(
                target=torch.cat([view.answered[hidden], view.target[is_open]]),
                answered=view.answered[~hidden],
                answers=answers[~hidden],
            )
            for view in views
        ]
        opinions = labeller.opinions(without, own)
        votes = [opinion.adapted for opinion in opinions[:own]]
        guesses = weighted(votes, weigh(opinions[:own])).argmax(dim=1)
        count = int(hidden.sum())
        found.append(signs(opinions, guesses)[:count])
        were_right.append((guesses[:count] == answers[hidden]).float())
    return torch.cat(found), torch.cat(were_right)
