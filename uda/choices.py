"""The values that some settings take, for code that checks them before torch is imported."""

from typing import Literal

from uda.errors import UdaError

Crop = Literal["random", "resized", "zoomed", "center", "whole"]
MemberCrop = Literal["center", "whole"]
Embedding = Literal["float32", "bf16", "float16", "int8"]
Selection = Literal["last", "source_validation_accuracy", "information_maximisation", "cluster_ami"]

# The scores that may choose a setting. Higher is better, and none reads a target label.
NEED_HOLD_OUT = ("source_validation_accuracy", "deep_embedded_validation")
LABEL_FREE = (
    "cluster_ami",
    "information_maximisation",
    "soft_neighbourhood_density",
    *NEED_HOLD_OUT,
)


def require_label_free(score: str, setting: str) -> None:
    if score not in LABEL_FREE:
        raise UdaError(
            f"{setting}={score} is not a label-free score, and target labels may not choose a "
            f"setting. Use one of {', '.join(LABEL_FREE)}."
        )
