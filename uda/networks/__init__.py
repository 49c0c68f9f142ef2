"""Backbones, heads and discriminators."""

from typing import TYPE_CHECKING, Any

from uda.networks.backbones.backbone import Backbone
from uda.networks.discriminators import Discriminator, plain_discriminator
from uda.networks.heads import Head, Outputs, bottleneck_head
from uda.networks.memory_bank import MemoryBank
from uda.networks.moving_average import MovingAverage

if TYPE_CHECKING:
    from uda.networks.backbones.sync_batch_norm import SynchronisedBackbone

__all__ = [
    "Backbone",
    "Discriminator",
    "Head",
    "MemoryBank",
    "MovingAverage",
    "Outputs",
    "SynchronisedBackbone",
    "bottleneck_head",
    "plain_discriminator",
]


def __getattr__(name: str) -> Any:
    """That plugin needs Lightning, and a model that only predicts does not."""
    if name != "SynchronisedBackbone":
        raise AttributeError(f"module 'uda.networks' has no attribute {name!r}")
    from uda.networks.backbones.sync_batch_norm import SynchronisedBackbone

    return SynchronisedBackbone
