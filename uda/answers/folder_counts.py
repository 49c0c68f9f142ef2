"""What a sample of a fixed size says of the target's own predictions.

Every interval comes from the hypergeometric law, so it is exact for a sample drawn without
replacement. A skipped row counts against the predictions at one end of an interval and for them at
the other, so the interval holds whichever rows were skipped.
"""

from bisect import bisect_left
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from uda.answers.sequential import RISK, Array


class Count(NamedTuple):
    """How many rows of a set have some property: an estimate, and bounds."""

    likely: float
    low: int
    high: int


class Evidence(NamedTuple):
    """Each row's class [n] or −1, and masks [n] of the rows `drawn`, `learnt` and `passed` over."""

    truth: Array
    drawn: Array
    learnt: Array
    passed: Array

    def tally(self, among: Array, has: Array, risk: float) -> Count:
        """Of the rows `among` [n], those whose truth `has` [n] it. Each bound errs at `risk`.

        Rows that are learnt or passed count as themselves. The learnt were picked, perhaps for
        being hard, so the sample speaks for the others only together with them.
        """
        apart, sampled = among & (self.learnt | self.passed), among & ~self.passed
        is_known, drawn = self.truth >= 0, sampled & self.drawn
        sure, blind = int((apart & is_known & has).sum()), int((apart & ~is_known).sum())
        size, total, rest = int(drawn.sum()), int(sampled.sum()), int((among & ~apart).sum())
        scored = drawn & is_known & ~self.learnt
        hits, misses = int((scored & has).sum()), int((scored & ~has).sum())
        low = max(at_least(hits, size, total, risk) - (total - rest), hits)
        high = min(total - at_least(misses, size, total, risk), rest - misses) + blind
        likely = (rest + blind) * hits / max(hits + misses, 1)
        return Count(sure + min(max(likely, low), high), sure + low, sure + high)

    def share(self, among: Array, has: Array) -> tuple[float | None, list[float]]:
        """With its interval. There is no estimate while no drawn row speaks for the others."""
        if not (total := int(among.sum())):
            return None, [0.0, 1.0]
        likely, low, high = self.tally(among, has, RISK / 2)
        is_seen = low == high or (among & self.drawn & ~self.learnt & (self.truth >= 0)).any()
        return likely / total if is_seen else None, [low / total, high / total]

    def of_class(self, predicted: Array, number: int) -> dict[str, Any]:
        """Recall is found / (found + missed), so those two counts share its risk."""
        is_said, is_true = predicted == number, self.truth == number
        found, missed = (self.tally(among, is_true, RISK / 4) for among in (is_said, ~is_said))
        both = found.likely + missed.likely
        precision, precision_interval = self.share(is_said, is_true)
        share, share_interval = self.share(np.ones_like(is_said), is_true)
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


@lru_cache(maxsize=65_536)
def at_least(hits: int, drawn: int, total: int, risk: float) -> int:
    """The least M for which P(`hits` or more in `drawn` rows | M of `total` are hits) > `risk`."""
    if not hits:
        return 0
    from scipy.special import gammaln  # scipy.stats would take a second over each answer.

    def log_ways(among: Any, chosen: Any) -> Any:
        return gammaln(among + 1) - gammaln(chosen + 1) - gammaln(among - chosen + 1)

    def is_likely(count: int) -> bool:
        own = np.arange(max(hits, drawn - (total - count)), min(drawn, count) + 1)
        ways = log_ways(count, own) + log_ways(total - count, drawn - own)
        return bool(np.exp(ways - log_ways(total, drawn)).sum() > risk)

    return hits + bisect_left(range(hits, total - (drawn - hits) + 1), True, key=is_likely)
