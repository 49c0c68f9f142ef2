"""What random answers prove about predictions that were fixed beforehand. Needs no torch.

Every interval comes from the hypergeometric law, so it is exact for a sample drawn without
replacement. A skipped row counts against the predictions at one end of an interval and for them at
the other, so the interval holds whichever rows were skipped.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray

RISK = 0.05
GOOD_ENOUGH = 0.85
# The accept rule tries these percentages of the surest predictions, and widens each by steps.
STARTS, STEP = (100, 75, 50, 25), 5


class Count(NamedTuple):
    """How many rows of a set have some property: an estimate, and bounds."""

    likely: float
    low: int
    high: int


class Sample(NamedTuple):
    """Each row's class [n] or −1, and masks [n] of the rows drawn at random and of those taught."""

    truth: Array
    drawn: Array
    taught: Array

    def tally(self, among: Array, has: Array, risk: float) -> Count:
        """Of the rows `among` [n], those whose truth `has` [n] it. Each bound errs at `risk`."""
        drawn, sure = among & self.drawn, int((among & self.taught & has).sum())
        size, total = int(drawn.sum()), int((among & ~self.taught).sum())
        answered = drawn & (self.truth >= 0)
        hits, misses = int((answered & has).sum()), int((answered & ~has).sum())
        return Count(
            sure + total * hits / max(hits + misses, 1),
            sure + at_least(hits, size, total, risk),
            sure + total - at_least(misses, size, total, risk),
        )


@lru_cache(maxsize=65_536)
def at_least(hits: int, drawn: int, total: int, risk: float) -> int:
    """The least M for which P(`hits` or more in `drawn` rows | M of `total` are hits) > `risk`."""
    from scipy.stats import hypergeom  # A page needs only GOOD_ENOUGH, and this takes a second.

    if not hits:
        return 0
    possible = range(hits, total - (drawn - hits) + 1)
    return hits + bisect_left(
        possible, True, key=lambda count: hypergeom.sf(hits - 1, total, count, drawn) > risk
    )


def measure(
    predicted: Array,
    confidence: Array,
    listed: Array,
    answers: Array,
    classes: Sequence[str],
    precision: float = 0.95,
    taught: Array | None = None,
) -> dict[str, Any]:
    """The content of audit.json, for all rows of `predicted` [n] and `confidence` [n].

    `listed` [a] are the audit's rows in their random order, and `answers` [a] their classes, −1
    where there is none. The sample ends at the last answer, and blanks before it are skipped rows.
    `taught` [n] has the classes that the run was given, and −1 elsewhere. Such rows are never
    listed: they count as themselves, and say nothing about any other row.
    """
    truth = np.full(len(predicted), -1) if taught is None else taught.copy()
    sample = Sample(truth, np.zeros(len(truth), bool), truth >= 0)
    given = np.flatnonzero(answers >= 0)
    end = int(given.max(initial=-1)) + 1
    truth[listed[:end]], sample.drawn[listed[:end]] = answers[:end], True
    accuracy, (low, high) = _share(sample, np.ones(len(truth), bool), truth == predicted)
    skipped = end - len(given)
    return {
        "answers": len(given),
        "skipped": skipped,
        "accuracy": accuracy,
        "accuracy_interval": [low, high],
        "classes": {name: _of_class(sample, predicted, k) for k, name in enumerate(classes)},
        "accept": _accept(sample, truth == predicted, confidence, precision),
        **_verdict(low, high, len(given), skipped),
    }


def _share(sample: Sample, among: Array, has: Array) -> tuple[float | None, list[float]]:
    """With its interval. There is no estimate while no drawn row speaks for the untaught ones."""
    if not (total := int(among.sum())):
        return None, [0.0, 1.0]
    likely, low, high = sample.tally(among, has, RISK / 2)
    is_seen = low == high or (among & sample.drawn & (sample.truth >= 0)).any()
    return likely / total if is_seen else None, [low / total, high / total]


def _of_class(sample: Sample, predicted: Array, number: int) -> dict[str, Any]:
    """Recall is found / (found + missed), so those two counts share its risk."""
    is_said, is_true = predicted == number, sample.truth == number
    found, missed = (sample.tally(among, is_true, RISK / 4) for among in (is_said, ~is_said))
    both = found.likely + missed.likely
    precision, precision_interval = _share(sample, is_said, is_true)
    share, share_interval = _share(sample, np.ones_like(is_said), is_true)
    return {
        "precision": precision,
        "precision_interval": precision_interval,
        "recall": found.likely / both if both else None,
        "recall_interval": [
            found.low / max(found.low + missed.high, 1),
            1 - missed.low / max(found.high + missed.low, 1),
        ],
        "share": share,
        "share_interval": share_interval,
    }


def _accept(sample: Sample, is_right: Array, confidence: Array, precision: float) -> dict[str, Any]:
    """The lowest confidence from which predictions are shown to have `precision`.

    From each start, ever larger sets are tested until one fails, which costs no further risk. The
    starts share the risk, and are chosen by the number of answers, never by what these say.
    """
    ranked = np.sort(confidence)[::-1]

    def surest(percent: int) -> Array:
        return confidence >= ranked[math.ceil(len(ranked) * percent / 100) - 1]

    def would_pass(percent: int, drawn: int, risk: float, error_rate: float) -> bool:
        total = int(((among := surest(percent)) & ~sample.taught).sum())
        size = total * drawn // max(pool, 1)
        shown = at_least(size - math.ceil(error_rate * size), size, total, risk)
        return shown + (among & sample.taught & is_right).sum() >= precision * among.sum()

    def starts_for(drawn: int) -> list[int]:
        within_reach = (s for n, s in enumerate(STARTS, 1) if would_pass(s, drawn, RISK / n, 0))
        return list(within_reach) or [STARTS[0]]

    def would_do(drawn: int) -> bool:
        starts = starts_for(drawn)
        return any(would_pass(s, drawn, RISK / len(starts), error_rates[s]) for s in starts)

    drawn, pool, best = int(sample.drawn.sum()), int((~sample.taught).sum()), 0
    for start in (starts := starts_for(drawn)):
        for percent in range(start, 101, STEP):
            among = surest(percent)
            if sample.tally(among, is_right, RISK / len(starts)).low < precision * among.sum():
                break
            best = max(best, percent)
    rule = {"precision": precision, "level": 1 - RISK}
    if best:
        threshold, coverage = float(confidence[surest(best)].min()), float(surest(best).mean())
        return rule | {"min_confidence": threshold, "coverage": coverage, "more_answers": 0}
    seen = {start: ~is_right[surest(start) & sample.drawn] for start in STARTS}
    error_rates = {start: errors.sum() / max(len(errors), 1) for start, errors in seen.items()}
    sizes = np.unique(np.geomspace(drawn + 1, max(pool, drawn + 1), 100).round().astype(int))
    more = next((size - drawn for size in sizes.tolist() if size <= pool and would_do(size)), None)
    return rule | {"min_confidence": None, "coverage": 0.0, "more_answers": more}


def _verdict(low: float, high: float, answers: int, skipped: int) -> dict[str, Any]:
    reasons = [
        f"An audit of {answers:,} random images puts the accuracy between {low:.0%} and "
        f"{high:.0%}, with {1 - RISK:.0%} confidence."
    ]
    if skipped:
        reasons.append(
            f"Rows skipped before the last answer: {skipped:,}. They may be the hard ones, so the "
            "interval allows for their being all wrong or all right. Answer them to narrow it."
        )
    if low >= GOOD_ENOUGH:
        verdict = "reliable"
    elif high < GOOD_ENOUGH:
        verdict = "unreliable"
        reasons.append(
            f"That is under {GOOD_ENOUGH:.0%}. Give the answers to a new run as "
            "dataset.target_labelled, and audit that one."
        )
    else:
        verdict = "check"
        reasons.append(
            f"That reaches both sides of {GOOD_ENOUGH:.0%}, from which a run is called reliable. "
            "If it is good enough for your purpose, you are done. More answers would narrow it."
        )
    return {"verdict": verdict, "verdict_reasons": reasons}
