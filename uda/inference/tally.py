"""What `uda predict` says of its predictions as a whole."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

SHOWN_CLASSES = 10


class Tally:
    """`parts` are those of `PartialPredictions`."""

    def __init__(self, parts: Iterable[dict[str, Any]], rule: dict[str, Any] | None) -> None:
        self.rule, self.classes = rule, Counter[str]()
        self.unreadable: list[str] = []
        self.unlike = self._accepted = 0
        self._can_tell = True
        for part in parts:
            self.unreadable += part["unreadable"]
            self.classes.update(row[1] for row in part["rows"])
            for row, is_like in zip(part["rows"], part["like"], strict=True):
                self.unlike += is_like is False
                self._can_tell &= is_like is not None
                self._accepted += bool(is_like) and self._is_confident(row[2])

    @property
    def is_unlike(self) -> bool:
        return 2 * self.unlike > self.classes.total()

    def judged(self, parts: Iterable[dict[str, Any]]) -> Iterator[tuple[list[Any], bool]]:
        """Each row, and whether it is accepted. The audit says nothing of unlike images."""
        is_mostly_like = not self.is_unlike
        for part in parts:
            for row, is_like in zip(part["rows"], part["like"], strict=True):
                yield row, bool(is_like and is_mostly_like and self._is_confident(row[2]))

    def summary(self) -> list[str]:
        shown = [f"{name} ({n:,})" for name, n in self.classes.most_common(SHOWN_CLASSES)]
        if (rest := len(self.classes) - SHOWN_CLASSES) > 0:
            shown.append(f"and {rest:,} more classes")
        lines = [f"  {', '.join(shown)}"]
        if self.rule and self.is_unlike:
            lines.append("None is accepted, because the audit was of other images.")
        elif self.rule and not self._can_tell:
            lines.append(
                "None is accepted, because this model cannot tell images that are unlike the "
                "audited ones. A run with estimate=true can, and an export of that with "
                "accept=true."
            )
        elif self.rule:
            lines.append(
                f"{self._accepted:,} are marked `accept`. On images like the audited ones, such "
                f"predictions are at least {100 * self.rule['precision']:g}% right."
            )
            if self.unlike:
                lines.append(f"{self.unlike:,} are unlike those, and so are not accepted.")
        return lines

    def warning(self) -> str:
        return (
            f"{self.unlike:,} of these {self.classes.total():,} images are unlike those that the "
            "model adapted to, so do not trust the predictions. If the images do show its classes, "
            "adapt it to them with `uda adapt MODEL IMAGES`, and audit that run."
        )

    def _is_confident(self, confidence: float) -> bool:
        """Rounded as in the audited predictions.csv."""
        return self.rule is not None and round(confidence, 6) >= self.rule["min_confidence"]
