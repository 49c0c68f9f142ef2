"""The losses that `method.terms` knows by name. Each takes the outputs that it names."""

from collections.abc import Callable

import torch
from torch import Tensor

from uda import functional
from uda.arguments import Positive
from uda.networks import Outputs


def entropy(target: Outputs) -> Tensor:
    """Grandvalet and Bengio (2004)."""
    return functional.entropy(target.logits).mean()


def mcc(target: Outputs, *, temperature: Positive = 2.5) -> Tensor:
    """Jin et al. (2020)."""
    return functional.class_confusion(target.logits / temperature)


def nuclear_norm(target: Outputs) -> Tensor:
    """Cui et al. (2020)."""
    return functional.nuclear_norm_loss(target.logits)


def bsp(source: Outputs, target: Outputs) -> Tensor:
    """Chen et al. (2019)."""
    penalty = functional.squared_spectral_norm
    return penalty(source.features) + penalty(target.features)


def mmd(source: Outputs, target: Outputs) -> Tensor:
    """Long et al. (2015)."""
    rows = torch.cat([source.features, target.features])
    return functional.squared_mmd(functional.multiple_kernel(rows))


def coral(source: Outputs, target: Outputs) -> Tensor:
    """Sun and Saenko (2016)."""
    return functional.coral_loss(source.features, target.features)


def feature_norm(source: Outputs, target: Outputs, *, step: Positive = 1.0) -> Tensor:
    """SAFN, by Xu et al. (2019)."""
    growth = functional.feature_norm_loss
    return growth(source.features, step) + growth(target.features, step)


# Each with its title in tables.
TERMS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "entropy": ("entropy", entropy),
    "mcc": ("MCC", mcc),
    "nuclear_norm": ("nuclear norm", nuclear_norm),
    "bsp": ("BSP", bsp),
    "mmd": ("MMD", mmd),
    "coral": ("CORAL", coral),
    "feature_norm": ("SAFN", feature_norm),
}
