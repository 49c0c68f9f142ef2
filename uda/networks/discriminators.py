"""Domain discriminators, behind a gradient reversal."""

from typing import Any

import torch
from torch import Tensor, nn

from uda.networks.heads import BOTTLENECK, dense
from uda.networks.spherical import SphericalLinear, SphericalLogits, SphericalReLU


class Discriminator(nn.Module):
    """Features [b, d] → the logit [b] of being a source row, or several logits [b, K].

    The gradient that flows back into the features is multiplied by −`reversal`.
    """

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, features: Tensor, reversal: float) -> Tensor:
        return self.layers(_ReverseGradient.apply(features, reversal)).squeeze(1)


def plain_discriminator(width: int = BOTTLENECK, hidden: int = 1024) -> Discriminator:
    return Discriminator(
        dense(width, hidden, nn.ReLU()), dense(hidden, hidden, nn.ReLU()), nn.Linear(hidden, 1)
    )


def spherical_discriminator(radius: float, dropout: float, hidden: int = 1024) -> Discriminator:
    return Discriminator(
        SphericalLinear(BOTTLENECK, hidden + 1, radius, dropout),
        SphericalReLU(radius),
        SphericalLinear(hidden + 1, hidden + 1, radius, dropout),
        SphericalReLU(radius),
        SphericalLogits(hidden + 1, 1, radius),
    )


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return -ctx.scale * gradient, None
