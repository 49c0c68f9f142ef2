"""RSDA's layers, which take and return points on a sphere."""

import torch
from torch import Tensor, nn

from uda.functional import exp_map, log_map, spherical_logits, spherical_relu, to_sphere
from uda.functional.features import dropout
from uda.networks.linear import Linear


class OnSphere(nn.Module):
    def __init__(self, radius: float) -> None:
        super().__init__()
        self.radius = radius


class ToSphere(OnSphere):
    def forward(self, x: Tensor) -> Tensor:
        return to_sphere(x, self.radius)


class SphericalReLU(OnSphere):
    def forward(self, x: Tensor) -> Tensor:
        return spherical_relu(x, self.radius)


class SphericalLinear(OnSphere):
    """Eq. 7, exp(dropout(W·log(x) + bias)): [b, in_features] → [b, out_features]."""

    def __init__(
        self, in_features: int, out_features: int, radius: float, dropout: float = 0.0
    ) -> None:
        super().__init__(radius)
        self.linear = Linear(in_features - 1, out_features - 1)
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        tangent = self.linear(log_map(x, self.radius))
        if self.training:
            tangent = dropout(tangent, self.dropout)
        return exp_map(tangent, self.radius)


class SphericalLogits(OnSphere):
    """Unit weight rows · x + r·tanh(raw bias): [b, in_features] → [b, classes]."""

    def __init__(self, in_features: int, classes: int, radius: float) -> None:
        super().__init__(radius)
        self.weight = nn.Linear(in_features, classes, bias=False).weight
        self.raw_bias = nn.Parameter(torch.zeros(classes))

    def forward(self, x: Tensor) -> Tensor:
        return spherical_logits(x, self.weight, self.raw_bias, self.radius)
