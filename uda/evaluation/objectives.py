"""The scores that may choose a setting. Higher is better, and none reads a target label."""

from uda.errors import UdaError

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
