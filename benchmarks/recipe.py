"""The recipe's accuracy and honesty on real pairs, beside a plain script's.

The script is logistic regression on the last saved backbone. It asks about its closest calls, and
an answer weighs five images. Accuracy is over all target images, and an answered one is right.
"""

import argparse
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recipe_audits import audits
from recipe_cases import (
    COMMITTEES,
    DEGRADED,
    FEW_CLASSES,
    FOREIGN,
    OFFICE,
    OPEN,
    WEAK,
    Case,
    Data,
    Images,
    text_features,
)
from recipe_unequal import CUTS, DRAWS, clothes, new_class, rare_rows, thinned
from recipe_users import BATCH, Row, percent, regressed, saved, taught
from sklearn.metrics import recall_score, roc_auc_score
from tabulate import tabulate
from torch import Tensor

from uda.data.benchmarks.papers import SHARED
from uda.inference.likeness import UNLIKE, Strangeness
from uda.recipe.given import Given, Member
from uda.recipe.learning import Outcome, Study, study


def with_answers(data: Data, case: Case) -> Row:
    task, truth = data.task(*data.pair(case))
    history = taught(study(task), truth, 3)
    ours = [percent((done.predicted == truth) | (answers >= 0)) for done, answers in history]
    theirs = [percent(own == truth) for own in regressed(task, truth, 3, is_baseline=False)]
    first, unasked = history[0][0], history[1][1] < 0
    is_right = first.predicted == truth
    ranking = 100 * roc_auc_score(is_right, first.confidence) if not is_right.all() else None
    done, answers = taught(study(task._replace(set_aside=task.set_aside[:0])), truth, 3)[-1]
    return {
        **{f"{BATCH * n} answers": ours[n] for n in (0, 1, 3)},
        **{f"Script, {BATCH * n}": theirs[n] for n in (0, 1, 3)},
        "Ten answers' gain on the rest": percent((history[1][0].predicted == truth)[unasked])
        - percent(is_right[unasked]),
        "Confidence, AUROC": ranking,
        "30, none set aside": percent((done.predicted == truth) | (answers >= 0)),
    }


def without_labels(data: Data, case: Case) -> Row:
    task, truth = data.task(*data.pair(case))
    outcome = (studied := study(task)).learn()
    plain = studied.source_only.logits([view.target for view in saved(task)]).argmax(dim=1)
    return {
        "Source only": percent(plain == truth),
        "Accuracy": percent(outcome.predicted == truth),
        "Verdict": outcome.findings.verdict,
        "Fell back": 100.0 * outcome.findings.fell_back,
    }


def verdicts(data: Data) -> None:
    groups = {"Open": OPEN, "Degraded": DEGRADED, "Few classes": FEW_CLASSES}
    rows = [
        row for name, cases in groups.items() for row in table(name, without_labels, data, cases)
    ]
    foreign = [without_labels(data, case) for case in FOREIGN]
    for name, chosen in {"Of the source's classes": rows, "Foreign": foreign}.items():
        said = [row["Verdict"] for row in chosen]
        print(f"{name}:", {verdict: said.count(verdict) for verdict in sorted(set(said))})
    harmed = sum(row["Source only"] > max(60, row["Accuracy"] + 2) for row in rows)
    print(f"More than 2 points below a source only of over 60%: {harmed} of {len(rows)}")


def updated(studied: Study, outcome: Outcome, targets: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The model's classes for other `targets`, before and after an update without its source."""
    parts = zip(targets, studied.statistics(outcome).values(), studied.given.views, strict=True)
    views = [Member(rows, statistics=own, saved=view.saved) for rows, own, view in parts]
    logits = outcome.head.logits([view.target for view in views if view.saved])
    return logits.argmax(dim=1), study(
        Given(views, studied.given.classes, earlier=logits)
    ).learn().predicted


def protocols(data: Data, case: Case) -> Row:
    source, target = data.pair(case)
    others = sorted(set(source.labels) - set(SHARED))

    def run(ours: Any, theirs: Any, unknown: bool) -> tuple[Tensor, Tensor]:
        task, truth = data.task(ours, theirs, unknown)
        return study(task).learn().predicted, truth

    def h_score(classes: Sequence[str]) -> float:
        predicted, truth = run(source.of(classes), target.of([*SHARED, *others[10:]]), True)
        *known, unknown = recall_score(truth, predicted, labels=truth.unique(), average=None)
        return 200 * np.mean(known) * unknown / (np.mean(known) + unknown)

    task, truth = data.task(source, target)
    outcome = (studied := study(task)).learn()
    return {
        "Closed": percent(outcome.predicted == truth),
        "No source": percent(updated(studied, outcome, target.features)[1] == truth),
        "Nothing unknown": percent(torch.eq(*run(source, target, True))),
        "Partial": percent(torch.eq(*run(source, target.of(SHARED), False))),
        "Open-set H": h_score(SHARED),
        "Universal H": h_score([*SHARED, *others[:10]]),
    }


def wrong_labels(data: Data, case: Case) -> Row:
    task, truth = data.task(*data.pair(case))
    generator, classes = torch.Generator().manual_seed(0), len(task.classes)
    rows = torch.randperm(len(task.labels), generator=generator)[: len(task.labels) // 10]
    labels = task.labels.clone()
    labels[rows] = (
        labels[rows] + torch.randint(1, classes, rows.shape, generator=generator)
    ) % classes
    clean, spoilt = study(task), study(task._replace(labels=labels))
    return {
        "Found": percent(torch.isin(rows, torch.tensor(spoilt.suspects.rows[: len(rows)]))),
        "Doubted, %": 100 * spoilt.suspects.doubted / len(labels),
        "Doubted if clean": 100 * clean.suspects.doubted / len(labels),
        "Cost": percent(clean.learn().predicted == truth)
        - percent(spoilt.learn().predicted == truth),
    }


def update(data: Data, case: Case) -> Row:
    """Half of the target is taught with 30 answers, and the other half is the next month."""
    source, target = data.pair(case)
    rows = np.random.default_rng(0).permutation(len(target.labels))
    task, truth = data.task(source, target.only(rows[::2]))
    later, later_truth = data.task(source, target.only(rows[1::2]))
    outcome, _ = taught(studied := study(task), truth, 3)[-1]
    before, after = updated(studied, outcome, [view.target for view in later.views])
    whole, _ = taught(study(task._replace(set_aside=task.set_aside[:0])), truth, 3)[-1]
    without = whole.head.logits([view.target for view in saved(later)]).argmax(dim=1)
    own = {"Model": before, "Updated": after, "Model, none set aside": without}
    return {name: percent(predicted == later_truth) for name, predicted in own.items()}


def likeness(data: Data, case: Case) -> Row:
    """A model of half of the target, on the other half and on the other kinds of image."""
    source, target = data.pair(case)
    rows = np.random.default_rng(0).permutation(len(target.labels))
    studied = study(data.task(source, target.only(rows[::2]))[0])
    kept = studied.statistics(studied.learn())

    def are_unlike(images: Images) -> Tensor:
        own = images.features[: len(saved(studied.given))]
        return Strangeness.of(kept, len(own))(torch.cat(own, dim=1)) > UNLIKE

    others = [data.images(own.target) for own in FOREIGN if own.source == case.target]
    return {
        "Its own kind, unlike": percent(are_unlike(target.only(rows[1::2]))),
        "Other kinds, unlike": percent(torch.cat(list(map(are_unlike, others)))),
    }


def names_alone(data: Data, case: Case) -> Row:
    task, truth = data.task(*data.pair(case))
    *others, last = (Member(view.target) for view in task.views)
    names = text_features(data.committee[-1], task.classes)
    outcome = study(Given([*others, last._replace(names=names)], task.classes)).learn()
    plain = (last.target @ F.normalize(names).T).argmax(dim=1)
    return {"Zero-shot": percent(plain == truth), "Names": percent(outcome.predicted == truth)}


def synthetic(data: Data, size: tuple[int, int]) -> Row:
    """Features of 384 values: a class's centre, the target's shift, and noise."""
    rows, classes = size
    torch.manual_seed(0)
    centres, shift = 0.4 * torch.randn(classes, 384), torch.randn(384)
    labels, truth = torch.arange(10 * classes) % classes, torch.arange(rows) % classes
    source = centres[labels] + torch.randn(len(labels), 384)
    target = centres[truth] + shift + torch.randn(rows, 384)
    means = source.view(10, classes, -1).mean(dim=0)
    started = time.process_time()
    studied = study(Given([Member(target, source)], list(map(str, range(classes))), labels))
    seconds, first = time.process_time() - started, studied.learn()
    started = time.process_time()
    studied.learn(truth.where(torch.arange(rows) < 30, -1))
    return {
        "Refit, CPU s": time.process_time() - started,
        "Study, CPU s": seconds,
        "Accuracy": percent(first.predicted == truth),
        "Nearest means": percent(torch.cdist(target, means).argmin(dim=1) == truth),
    }


def table(title: str, measure: Any, data: Data, cases: Iterable[Any]) -> list[Row]:
    rows = [{title: str(case)} | measure(data, case) for case in cases]
    numbers = {name for row in rows for name, value in row.items() if isinstance(value, float)}
    means = {
        name: fmean(row[name] for row in rows if row.get(name) is not None) for name in numbers
    }
    print(tabulate([*rows, {title: "Mean"} | means], "keys", "github", floatfmt=".1f"), end="\n\n")
    return rows


def audited(data: Data) -> None:
    rows = [audits(data, "strong"), audits(data._replace(committee=WEAK), "weak")]
    print(tabulate(rows, "keys", "github", floatfmt=".1f"), end="\n\n")


PARTS = {
    "audits": audited,
    "answers": lambda data: table("Answers", with_answers, data, OPEN),
    "thin": lambda data: [table(cut, partial(thinned, cut=cut), data, OPEN) for cut in CUTS],
    "rare_rows": lambda data: table("Seed", rare_rows, data, range(3)),
    "clothes": lambda data: table("Draw", clothes, data, range(DRAWS)),
    "new_class": lambda data: table("New class", new_class, data, OPEN),
    "verdicts": verdicts,
    "office": lambda data: table("Office-31", protocols, data, OFFICE),
    "wrong_labels": lambda data: table("A tenth wrong", wrong_labels, data, OPEN),
    "update": lambda data: table("Update", update, data, OPEN),
    "likeness": lambda data: table("Likeness", likeness, data, OPEN),
    "names": lambda data: [table("Given", names_alone, data, cases) for cases in (OPEN, OFFICE)],
    "synthetic": lambda data: table(
        "Rows, classes", synthetic, data, [(3000, 31), (100_000, 31), (50_000, 2000)]
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds aerial, cells, clothes, field and office31")
    parser.add_argument("scratch", type=Path, help="for the degraded images")
    parser.add_argument("recipe", choices=COMMITTEES)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    for part in options.only:
        if part != "names" or options.recipe == "best":
            PARTS[part](Data(options.data, options.scratch, COMMITTEES[options.recipe]))
