"""What `uda predict` says of its predictions as a whole."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uda.storage.run_files import RunFiles, read_json

SHOWN_CLASSES = 10


def accept_rule(checkpoint: Path) -> dict[str, Any] | None:
    """The rule that an audit has proved for the run whose model this is."""
    place = checkpoint.absolute()
    run = RunFiles(place if place.is_dir() else place.parent.parent)
    if place not in (run.path, run.model) or not run.audit_result.exists():
        return None
    rule = read_json(run.audit_result)["accept"]
    return rule if rule["min_confidence"] is not None else None


class Tally:
    """`parts` are those of `PartialPredictions`."""

    def __init__(self, parts: Iterable[dict[str, Any]], rule: dict[str, Any] | None) -> None:
        self.rule, self.classes = rule, Counter[str]()
        self.unreadable: list[str] = []
        self.unlike = self.confident = 0
        for part in parts:
            self.unreadable += part["unreadable"]
            self.unlike += part["unlike"]
            self.classes.update(row[1] for row in part["rows"])
            self.confident += sum(self._is_confident(row[2]) for row in part["rows"])

    @property
    def is_unlike(self) -> bool:
        return 2 * self.unlike > self.classes.total()

    def accepts(self, confidence: float) -> bool:
        """The audit says nothing of images that are unlike its own."""
        return not self.is_unlike and self._is_confident(confidence)

    def summary(self) -> list[str]:
        shown = [f"{name} ({n:,})" for name, n in self.classes.most_common(SHOWN_CLASSES)]
        if (rest := len(self.classes) - SHOWN_CLASSES) > 0:
            shown.append(f"and {rest:,} more classes")
        lines = [f"  {', '.join(shown)}"]
        if self.rule:
            lines.append(
                "None is accepted, because the audit was of other images."
                if self.is_unlike
                else f"{self.confident:,} are marked `accept`. Of the audited images, such "
                f"predictions were at least {self.rule['precision']:.0%} right."
            )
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
