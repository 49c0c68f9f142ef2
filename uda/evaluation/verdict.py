"""Whether to use a run's predictions, and why, in words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from uda.evaluation.estimate import Estimate

# `reliable` needs both of the first two. Anything under the third is `unreliable`.
RELIABLE, RELIABLE_LOW, UNRELIABLE = 0.88, 0.75, 0.6


class Findings(NamedTuple):
    """`agreement` is between the backbones, and `tried` [a] whether answers were foreseen."""

    estimate: Estimate
    agreement: float
    predicted: Tensor
    source_labels: Tensor
    tried: Tensor
    fell_back: bool
    seems_unknown: float


def judge(found: Findings, classes: Sequence[str]) -> dict[str, Any]:
    """The estimate's part of result.json."""
    accuracy, low, high, _ = found.estimate
    verdict = "unreliable" if accuracy < UNRELIABLE else "check"
    if accuracy >= RELIABLE and low >= RELIABLE_LOW and not found.seems_unknown:
        verdict = "reliable"
    return {
        "estimated_accuracy": accuracy,
        "estimated_accuracy_range": [low, high],
        "verdict": verdict,
        "verdict_reasons": _reasons(found, classes, verdict),
        "fell_back": found.fell_back,
    }


def cannot_tell(why: str) -> dict[str, Any]:
    return {
        "estimated_accuracy": None,
        "estimated_accuracy_range": None,
        "verdict": "check",
        "verdict_reasons": [f"This run cannot tell its accuracy. {why}"],
        "fell_back": False,
    }


def _reasons(found: Findings, classes: Sequence[str], verdict: str) -> list[str]:
    chances, count = found.estimate.chances, len(found.predicted)
    reasons = [
        f"Two unrelated backbones give the same class to {found.agreement:.0%} of the images.",
        f"{int((chances < 0.5).sum()):,} of {len(chances):,} predictions are more likely wrong "
        "than right.",
    ]
    if len(found.tried):
        reasons.append(
            f"When each of your {len(found.tried)} labels was hidden, {int(found.tried.sum())} "
            "were predicted. The estimate allows for how hard those images are."
        )
    if found.fell_back:
        reasons.append("Adaptation looked harmful, so the model is the source-only one.")
    shares = found.predicted.bincount(minlength=len(classes)) / count
    usual = found.source_labels.bincount(minlength=len(classes)) / len(found.source_labels)
    largest = int((shares - usual).argmax())
    if 0 < usual[largest] < shares[largest] - 0.25:
        reasons.append(
            f"{classes[largest]} takes {shares[largest]:.0%} of the predictions, and "
            f"{usual[largest]:.0%} of the source. Unless it is that common, it absorbs others."
        )
    if found.seems_unknown:
        reasons.append(
            f"About {found.seems_unknown:.0%} of the images resemble no class, and the estimate "
            "does not allow for that. If they may be other things, add dataset.unknown=true."
        )
    if verdict == "unreliable":
        reasons.append(
            "A few labelled target images help most. Source images that look more like the "
            "target's may help too."
        )
    return reasons
