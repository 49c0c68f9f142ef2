"""The stress suite's cases, each a pair of the folders that `stress_domains` writes."""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    source: str
    target: str
    tuned_on: bool


# Recipes were chosen, and the estimate was fitted, with the labels of the `tuned_on` cases.
OFFICE = [
    Case("A-W", "amazon", "webcam", True),
    Case("A-D", "amazon", "dslr", False),
    Case("D-A", "dslr", "amazon", True),
    Case("W-A", "webcam", "amazon", False),
    Case("D-W", "dslr", "webcam", True),
    Case("W-D", "webcam", "dslr", False),
]
REAL = [
    Case("ucm-rsscn7", "ucm", "rsscn7", True),
    Case("rsscn7-ucm", "rsscn7", "ucm", False),
    Case("tecom-cellavision", "tecom", "cellavision", True),
    Case("cellavision-tecom", "cellavision", "tecom", False),
]
ALTERED = [
    Case("edges", "amazon", "dslr_edges", True),
    Case("posterised", "amazon", "dslr_posterised", False),
    Case("digits", "mnist_small", "usps_small", True),
    Case("third_D-A", "dslr", "amazon_third", True),
    Case("third_A-W", "amazon", "webcam_third", False),
    Case("imbalanced_D-A", "dslr", "amazon_imbalanced", True),
    Case("imbalanced_A-W", "amazon", "webcam_imbalanced", False),
    Case("fifty_A-W", "amazon", "webcam_fifty", True),
    Case("fifty_D-A", "dslr", "amazon_fifty", False),
    Case("no_shift_A", "amazon_half", "amazon_rest", True),
    Case("no_shift_W", "webcam_half", "webcam_rest", False),
]
DEGRADED = [
    Case(f"{target}_{style}", source, f"{target}_{style}", tuned_on)
    for source, target, styles, tuned_on in (
        ("dslr", "webcam", ("blur12", "noise200", "24px"), True),
        ("dslr", "webcam", ("blur6", "noise110", "14px"), False),
        ("ucm", "rsscn7", ("blur3", "noise50", "24px"), True),
        ("rsscn7", "ucm", ("blur6", "noise100", "48px"), False),
    )
    for style in styles
]
FEW_CLASSES = [
    Case(f"{target}_{count}_classes", source, f"{target}_{count}_classes", tuned_on)
    for source, target, tuned_on in (
        ("dslr", "amazon", True),
        ("amazon", "webcam", False),
        ("ucm", "rsscn7", True),
        ("rsscn7", "ucm", False),
    )
    for count in (1, 2, 3)
]
CASES = OFFICE + REAL + ALTERED + DEGRADED + FEW_CLASSES
