"""Simulated users who teach, audit, stop when they like and teach again, on the clothes.

The plan, the record and the audit are the product's own. What they claim of new images is held
against 3,000 that neither the model nor the user has seen.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from statistics import fmean
from typing import Any

import numpy as np
import torch
from recipe_cases import Data

from uda.answers.audit import Predictions, listed_rows, measure
from uda.answers.lineage import Lineage
from uda.answers.plan import Earlier, Plan, draw, set_aside
from uda.answers.record import Entry, Record
from uda.recipe.learning import Study, study

SOURCE, TARGET, NEW = 300, 1000, 3000
SPLITS, HISTORIES_A_SPLIT, BATCH = 10, 20, 10
START = datetime(2000, 1, 1, tzinfo=timezone.utc)


class User:
    """One history. Some users skip half of the images that the model has wrong."""

    def __init__(self, studied: Study, truth: torch.Tensor, rng: np.random.Generator) -> None:
        self.truth, self.rng, self.skips = truth, rng, 0.5 * (rng.random() < 0.2)
        self.images = list(map(str, range(len(truth))))
        self.lineage, self.record, self.passed = Lineage(salt=str(rng.random())), Record(), []
        kept = torch.tensor(list(map(int, set_aside(self.images, self.lineage))))
        self.studied = replace(studied, given=studied.given._replace(set_aside=kept))
        self.answers, self.classes = torch.full_like(truth, -1), list(studied.given.classes)
        self.outcome = self.studied.learn()

    def teach(self, rows: list[int]) -> None:
        self.answers[rows] = self.truth[rows]
        self.outcome = self.studied.learn(self.answers)
        self.lineage = self.lineage.after((), map(str, rows))

    def review(self, rounds: int) -> None:
        for _ in range(rounds):
            self._note(rows := self.outcome.review[:BATCH], random=False)
            self.teach(rows)

    def mistakes_in(self, rows: list[int]) -> list[int]:
        return [row for row in rows if self.outcome.predicted[row] != self.truth[row]]

    def audit(self) -> dict[str, Any]:
        """Look after every ten answers, and stop on good news, or when tired."""
        rows, passed = draw(self.images, self.lineage, self.record, [Earlier(self.passed, ())])
        learnt = {image: self.classes[self.truth[int(image)]] for image in self.lineage.answers}
        findings = {"verdict": "check", "verdict_reasons": []}
        plan, self.passed = Plan(rows, learnt, passed, self.classes, findings, ""), passed
        own = Predictions(self.images, *(t.numpy() for t in self.outcome[1:3]))
        done = self.record.drawn | self.lineage.answers
        waiting = [row for row in listed_rows(plan, self.images) if str(row) not in done]
        wants_a_rule, patience = self.rng.random() < 0.5, self.rng.integers(30, 261)
        for start in range(0, min(len(waiting), patience), BATCH):
            self._note(waiting[start : start + BATCH], random=True)
            found = measure(plan, self.record, own)
            if found["accept"]["coverage"] if wants_a_rule else found["verdict"] == "reliable":
                break
        return measure(plan, self.record, own)

    def carry_on(self) -> None:
        """Teach more from the review, the audit's answers or only its mistakes, or by hand."""
        audited = sorted(int(image) for image in self.record.drawn if image in self.record.answers)
        match self.rng.integers(4):
            case 0:
                self.review(self.rng.integers(1, 4))
            case 1:
                self.teach(audited)
            case 2:
                self.teach(self.mistakes_in(audited))
            case 3:
                self._note(rows := self.mistakes_in(self.rng.permutation(TARGET)[:150].tolist()))
                self.teach(rows)

    def _note(self, rows: list[int], random: bool = False) -> None:
        skipped = [
            row for row in self.mistakes_in(rows) if random and self.rng.random() < self.skips
        ]
        time = START + timedelta(len(self.record.entries))
        names = (None if row in skipped else self.classes[self.truth[row]] for row in rows)
        self.record = self.record.plus(
            Entry(time=time, image=str(row), answer=name, random=random)
            for row, name in zip(rows, names, strict=True)
        )


def histories(data: Data) -> Iterator[list[dict[str, Any]]]:
    """For each, how its one to three audits fared."""
    clothes = data.images("clothes")
    for split in range(SPLITS):
        rng = np.random.default_rng(split)
        parts = np.split(rng.permutation(len(clothes.labels)), np.cumsum([SOURCE, TARGET, NEW]))
        source, target, new = map(clothes.only, parts[:3])
        (task, truth), (later, later_truth) = data.task(source, target), data.task(source, new)
        studied, features = study(task), [view.target for view in later.views if view.saved]
        for _ in range(HISTORIES_A_SPLIT):
            (user := User(studied, truth, rng)).review(rng.integers(4))
            audits = []
            for number in range(rng.integers(1, 4)):
                if number:
                    user.carry_on()
                confidence, predicted = user.outcome.head.logits(features).softmax(dim=1).max(dim=1)
                audits.append(_judged(user.audit(), predicted == later_truth, confidence))
            yield [audit for audit in audits if audit]


def _judged(
    found: dict[str, Any], is_right: torch.Tensor, confidence: torch.Tensor
) -> dict[str, Any]:
    if not found["answers"]:
        return {}
    (low, high), rule = found["new_accuracy_interval"], found["accept"]
    accepted = is_right[confidence >= (rule["min_confidence"] or 2)].double()
    accuracy = float(is_right.double().mean())
    return {
        "accuracy": accuracy,
        "interval holds": low <= accuracy <= high,
        "rule holds": not len(accepted) or float(accepted.mean()) >= rule["precision"],
        "width": high - low,
        "has a rule": bool(len(accepted)),
        "accepted": len(accepted) / len(is_right),
        "reliable": found["verdict"] == "reliable",
    }


def audits(data: Data, committee: str) -> dict[str, Any]:
    """A history holds only if all of its audits do. The other figures are means over audits."""
    every = list(histories(data))
    flat = [audit for history in every for audit in history]
    holds = {
        key.capitalize(): 100 * fmean(all(audit[key] for audit in history) for history in every)
        for key in ("interval holds", "rule holds")
    }
    means = {key.capitalize(): 100 * fmean(audit[key] for audit in flat) for key in flat[0]}
    return {"Committee": committee, "Histories": len(every), "Audits": len(flat), **means, **holds}
