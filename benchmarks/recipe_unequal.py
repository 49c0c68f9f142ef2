"""Rare and new classes, beside balanced logistic regression on the same features."""

from statistics import fmean

import numpy as np
import torch
from recipe_cases import Case, Data, Images
from recipe_users import BATCH, Row, percent, regressed, taught
from sklearn.metrics import recall_score
from torch import Tensor

from uda.recipe.given import Given, Member
from uda.recipe.learning import study

DRAWS = 5
# Which of every two classes is cut, in the source and in the target.
CUTS = {
    "As they are": (None, None),
    "Thin source": (0, None),
    "Thin target": (None, 0),
    "Both, the same classes": (0, 0),
    "Both, opposite classes": (0, 1),
}


def mean_recall(predicted: Tensor, truth: Tensor) -> float:
    return 100 * recall_score(truth, predicted, labels=truth.unique(), average="macro")


def recalls(task: Given, truth: Tensor) -> Row:
    history = taught(study(task), truth, 3)
    ours = [answers.where(answers >= 0, done.predicted) for done, answers in history]
    every = {"{} answers": ours, "Baseline, {}": regressed(task, truth, 3, is_baseline=True)}
    return {
        name.format(BATCH * n): mean_recall(own[n], truth)
        for name, own in every.items()
        for n in (0, 1, 3)
    }


def thin(images: Images, parity: int | None, draw: int) -> Images:
    """Every second class keeps a tenth, and no fewer than three. Draws take the others in turn."""
    rng, kept = np.random.default_rng(draw), []
    for number, name in enumerate(np.unique(images.labels)):
        rows = rng.permutation(np.flatnonzero(images.labels == name))
        kept += list(rows[: max(3, len(rows) // 10)] if (number + draw) % 2 == parity else rows)
    return images.only(np.sort(kept))


def thinned(data: Data, case: Case, cut: str) -> Row:
    rows = []
    for draw in range(1 if CUTS[cut] == (None, None) else DRAWS):
        pair = (
            thin(own, parity, draw) for own, parity in zip(data.pair(case), CUTS[cut], strict=True)
        )
        rows.append(recalls(*data.task(*pair)))
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def clothes(data: Data, draw: int) -> Row:
    """300 labelled, and 400 others as the target."""
    images = data.images("clothes")
    rows = np.random.default_rng(draw).permutation(len(images.labels))
    source = images.only(rows[:300])
    return recalls(*data.task(source, images.only(rows[300:700]).of(source.labels)))


def rare_rows(data: Data, seed: int) -> Row:
    """100 of 50,000 synthetic rows are of the last of ten classes."""
    torch.manual_seed(seed)
    centres, shift = torch.randn(10, 256), 0.5 * torch.randn(256)
    labels, truth = torch.arange(1000) % 10, torch.arange(50_000) % 9
    truth[torch.randperm(len(truth))[:100]] = 9
    source, target = (centres[own] + 2.5 * torch.randn(len(own), 256) for own in (labels, truth))
    task = Given([Member(target + shift, source)], list("0123456789"), labels)
    is_found = study(task).learn().predicted == 9
    return {"Found": percent(is_found[truth == 9]), "Precision": percent(truth[is_found] == 9)}


def new_class(data: Data, case: Case) -> Row:
    """Each class in turn is taken from the source, and three of its images are named."""
    (source, target), rows = data.pair(case), []
    names = np.unique(source.labels)
    for name in names if len(names) >= 4 else ():
        task, truth = data.task(source.of(names[names != name]), target)
        is_new, before = truth < 0, study(task).learn().predicted
        named = np.random.default_rng(0).permutation(is_new.nonzero()[:, 0])[:3]
        answers = torch.full_like(truth, -1).index_fill(0, torch.tensor(named), len(names) - 1)
        after = study(task._replace(classes=[*task.classes, name])).learn(answers).predicted
        cost = percent((before == truth)[~is_new]) - percent((after == truth)[~is_new])
        rows.append((cost, percent((answers.maximum(after) == len(names) - 1)[is_new])))
    return dict(zip(("Cost", "Found"), map(fmean, zip(*rows, strict=True)), strict=False))
