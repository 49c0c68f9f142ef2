"""The audit: a function of the plan, the record of answers and the predictions, and of no more."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from uda.answers import sequential
from uda.answers.folder_counts import Evidence
from uda.answers.plan import LISTED, Plan
from uda.answers.record import Record
from uda.answers.sequential import LOOKS, RISK, Array
from uda.errors import some

GOOD_ENOUGH = 0.85
SEEN_ENOUGH = 6  # With fewer, even a flawless class is not shown to be right half of the time.
USED_UP = (
    "No image is left to draw for this model. Measuring it further needs an update on fresh "
    "images: uda adapt RUN FRESH_IMAGES"
)


class Predictions(NamedTuple):
    """Each row's image, by the hash of its contents, and its class number and confidence [n]."""

    contents: Sequence[str]
    classes: Array
    confidence: Array


def listed_rows(plan: Plan, contents: Sequence[str]) -> list[int]:
    """The first row of each of the sample's images. An answer holds for its copies too."""
    first: dict[str, int] = {}
    for row in plan.rows:
        first.setdefault(contents[row], row)
    return list(first.values())


def measure(plan: Plan, record: Record, predictions: Predictions, run: str = "") -> dict[str, Any]:
    """The content of audit.json. `run` is this one's name in the record."""
    contents, predicted, confidence = predictions
    listed = np.array(listed_rows(plan, contents), int)
    evidence = _evidence(plan, record, contents, listed, run)
    is_right = evidence.truth == predicted
    is_scored = (evidence.truth >= 0) & ~evidence.learnt
    right, wrong, is_drawn = is_scored & is_right, is_scored & ~is_right, evidence.drawn[listed]
    answered = listed[is_drawn & is_scored[listed]]
    accuracy, accuracy_interval = evidence.share(np.ones_like(is_right), is_right)
    # Copies may be one image saved twice, or what new images will often be. A claim suits both.
    readings = listed, np.array(plan.rows[:LISTED], int)
    new_accuracy, (low, high) = None, (0.0, 1.0)
    if len(answered):
        new_accuracy = float(is_right[evidence.drawn & is_scored].mean())
        ends = [end for rows in readings for end in sequential.interval(right[rows], wrong[rows])]
        low, high = min(new_accuracy, *ends), max(new_accuracy, *ends)
    classes = plan.classes if len(answered) else []
    truth = evidence.truth[answered]
    recalls = [is_right[answered][truth == number].mean() for number in np.unique(truth)]
    found: dict[str, Any] = {
        "answers": len(answered),
        "skipped": int(is_drawn.sum()) - len(answered),
        "left": int((~(is_scored | evidence.learnt))[listed].sum()),
        "accuracy": accuracy,
        "accuracy_interval": accuracy_interval,
        "new_accuracy": new_accuracy,
        "new_accuracy_interval": [low, high],
        "new_mean_class_accuracy": fmean(recalls) if recalls else None,
        "classes": {name: evidence.of_class(predicted, k) for k, name in enumerate(classes)},
        "accept": _rule(right, wrong, evidence.drawn, confidence, readings, record.precision),
    }
    return found | _verdict(plan, found, _on_classes(classes, truth, predicted[answered]))


def conclusion(found: dict[str, Any]) -> dict[str, Any]:
    """The part of an audit that goes into result.json."""
    return {
        "verdict": found["verdict"],
        "estimated_accuracy": found["new_accuracy"],
        "estimated_accuracy_range": found["new_accuracy_interval"] if found["answers"] else None,
        "verdict_reasons": found["verdict_reasons"],
    }


def _evidence(
    plan: Plan, record: Record, contents: Sequence[str], listed: Array, run: str
) -> Evidence:
    """An answer that is no class is `unknown` to a model that has that, and else simply wrong."""
    numbers = {name: number for number, name in enumerate(plan.classes)}
    other, passed = numbers.get(plan.other or "", len(numbers)), set(plan.passed)
    images = [contents[row] for row in listed]
    names = {i: record.answers.get(i) for i in (*images, *passed)} | plan.learnt
    classes = {image: numbers.get(name, other) for image, name in names.items() if name}
    count, end = 0, 0
    for place, image in enumerate(images, 1):
        count += image in record.drawn or image in plan.learnt
        is_own = any(entry.random and entry.run == run for entry in record.by_image.get(image, ()))
        # A predecessor with another order has answers here and there, which leave no skips.
        if image in record.drawn and image not in plan.learnt and (is_own or 2 * count >= place):
            end = place
    while end and end < len(images) and images[end] in plan.learnt:
        end += 1
    drawn = np.zeros(len(contents), bool)
    drawn[plan.rows[: plan.rows.index(listed[end]) if end < len(listed) else None]] = True
    return Evidence(
        np.array([classes.get(image, -1) for image in contents]),
        drawn,
        np.array([image in plan.learnt for image in contents]),
        np.array([image in passed for image in contents]),
    )


def _rule(
    right: Array,
    wrong: Array,
    drawn: Array,
    confidence: Array,
    readings: Sequence[Array],
    precision: float,
) -> dict[str, Any]:
    """Masks [n] and `confidence` [n] are of all rows, and each reading lists some of those."""

    def shown(is_right: Array, rows: Array) -> dict[int, float]:
        """A look's rule lapses if the answers since then belie it."""
        own, hits, seen = confidence[rows], is_right[rows], (is_right | wrong)[rows]
        found = sequential.accepted_above(hits, own, precision).items()
        return {
            n: at for n, at in found if hits[own > at].sum() >= precision * seen[own > at].sum()
        }

    rule, listed = {"precision": precision, "level": 1 - RISK}, readings[0]
    if all(floors := [shown(right, rows).values() for rows in readings]):
        is_in = confidence > max(map(min, floors))
        rule |= {"min_confidence": float(confidence[is_in].min()), "coverage": float(is_in.mean())}
        return rule | {"more_answers": 0}
    is_open = ~drawn & ~right & ~wrong
    needs = (int(is_open[listed[:look]].sum()) for look in shown(right | is_open, listed))
    more = min(filter(None, needs), default=None)
    fewest = {"listed": len(listed), "fewest_answers": sequential.fewest_for(precision)}
    return rule | {"min_confidence": None, "coverage": 0.0, "more_answers": more, **fewest}


def _on_classes(classes: Sequence[str], truth: Array, predicted: Array) -> list[str]:
    """Of the answered images [a]."""
    seen, said, hits = (
        np.bincount(own, minlength=len(classes) + 1)[:-1]
        for own in (truth, predicted, truth[truth == predicted])
    )
    most = [1 - sequential.lower_bound(count - hits, count, RISK / 2) for count in (seen, said)]
    is_poor = np.minimum(*most) < GOOD_ENOUGH
    kinds = {
        f"Classes that it finds, or names rightly, under {GOOD_ENOUGH:.0%} of the time": is_poor,
        "Classes that were seen too seldom to judge": ~is_poor & (seen < SEEN_ENOUGH),
    }
    return [
        f"{kind}: {some(classes[number] for number in np.flatnonzero(is_so).tolist())}."
        for kind, is_so in kinds.items()
        if is_so.any()
    ]


def _verdict(plan: Plan, found: dict[str, Any], on_classes: list[str]) -> dict[str, Any]:
    (low, high), answers = found["new_accuracy_interval"], found["answers"]
    if not answers:
        reasons = plan.findings["verdict_reasons"]
        reasons = reasons if found["left"] else [USED_UP, *reasons[1:]]
        return {"verdict": plan.findings["verdict"], "verdict_reasons": reasons}
    reasons = [
        f"An audit of {answers:,} random images puts the accuracy on new images like them between "
        f"{low:.0%} and {high:.0%}, with {1 - RISK:.0%} confidence."
    ]
    if skipped := found["skipped"]:
        reasons.append(
            f"Images of the sample that have no answer, or that it learnt from: {skipped:,}. "
            "They may be the hard ones, so the interval allows for their being all wrong or all "
            "right. Answer any that audit.csv has blank above its last answer."
        )
    if low >= GOOD_ENOUGH:
        verdict = "reliable"
    elif high < GOOD_ENOUGH:
        verdict = "unreliable"
        reasons.append(f"That is under {GOOD_ENOUGH:.0%}. Teach it more, and audit the new run.")
    elif plan.findings["verdict"] == "unreliable" and answers < min(LOOKS) and found["left"]:
        verdict = "unreliable"
        reasons += plan.findings["verdict_reasons"][1:]
    elif answers < min(LOOKS) and found["left"]:
        verdict = "check"
        reasons.append(f"That says little yet. Go on to {min(LOOKS)} answers at least.")
    else:
        verdict = "check"
        reasons.append(
            f"That reaches both sides of {GOOD_ENOUGH:.0%}, from which a run is called reliable. "
            "If it is good enough for your purpose, you are done."
        )
        looks = ", ".join(map(str, LOOKS))
        narrows = f"It narrows most at {looks} answers, and at the end of the list."
        reasons.append(narrows if found["left"] else USED_UP)
    if not plan.is_whole:
        reasons.append(
            "An earlier release kept no record of all that this model has learnt from. The audit "
            "holds only if its images were neither in a source nor among the answers."
        )
    return {"verdict": verdict, "verdict_reasons": reasons + on_classes}
