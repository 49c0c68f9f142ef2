"""Backbones, heads and discriminators."""

from uda.networks.backbones import Backbone
from uda.networks.discriminators import Discriminator, plain_discriminator
from uda.networks.heads import Head, Outputs, bottleneck_head
from uda.networks.synchronising import SynchronisedBackbone

__all__ = [
    "Backbone",
    "Discriminator",
    "Head",
    "Outputs",
    "SynchronisedBackbone",
    "bottleneck_head",
    "plain_discriminator",
]
