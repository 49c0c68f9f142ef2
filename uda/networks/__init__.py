"""Backbones, heads and discriminators."""

from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.sync_batch_norm import SynchronisedBackbone
from uda.networks.discriminators import Discriminator, plain_discriminator
from uda.networks.heads import Head, Outputs, bottleneck_head
from uda.networks.moving_average import MovingAverage

__all__ = [
    "Backbone",
    "Discriminator",
    "Head",
    "MovingAverage",
    "Outputs",
    "SynchronisedBackbone",
    "bottleneck_head",
    "plain_discriminator",
]
