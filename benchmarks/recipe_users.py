"""A user who answers what is asked: of the recipe, and of logistic regression."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from uda.recipe.given import Given, Member
from uda.recipe.head import unit_features
from uda.recipe.learning import Outcome, Study

Row = dict[str, Any]
BATCH = 10


def percent(is_so: Tensor) -> float:
    return 100 * float(is_so.double().mean())


def saved(task: Given) -> list[Member]:
    return [view for view in task.views if view.saved]


def taught(studied: Study, truth: Tensor, rounds: int) -> list[tuple[Outcome, Tensor]]:
    """The outcome and the answers so far, at first and after each batch that is asked for."""
    answers = torch.full_like(truth, -1)
    history = [(studied.learn(), answers)]
    for _ in range(rounds):
        rows = torch.tensor(history[-1][0].review[:BATCH], dtype=torch.long)
        answers = answers.index_copy(0, rows, truth[rows])
        history.append((studied.learn(answers), answers))
    return history


def regressed(task: Given, truth: Tensor, rounds: int, is_baseline: bool) -> list[Tensor]:
    """The classes after each batch about its closest calls, of which each weighs five images.

    The baseline is balanced, on all saved backbones. The script is on the last one alone.
    """
    sides = [[getattr(view, side) for view in saved(task)] for side in ("source", "target")]
    source, target = (unit_features(own) if is_baseline else own[-1] for own in sides)
    options = {"C": 30, "class_weight": "balanced"} if is_baseline else {}
    asked, history = truth[:0], []
    for _ in range(rounds + 1):
        weights = np.r_[np.ones(len(source)), np.full(len(asked), 5)]
        rows, labels = torch.cat([source, target[asked]]), torch.cat([task.labels, truth[asked]])
        model = LogisticRegression(max_iter=1000, **options)
        model.fit(rows.numpy(), labels.numpy(), weights)
        chances = torch.from_numpy(model.predict_proba(target.numpy()))
        history.append(chances.argmax(dim=1).index_copy(0, asked, truth[asked]))
        first, second = chances.topk(2).values.unbind(dim=1)
        asked = torch.cat([asked, (first - second).index_fill(0, asked, 2).argsort()[:BATCH]])
    return history
