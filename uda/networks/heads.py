"""The layers between a backbone's features and the class logits."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from uda.networks.linear import Linear
from uda.networks.spherical import SphericalLogits, ToSphere

BOTTLENECK = 256


class Outputs(NamedTuple):
    """Class logits [b, K], and the output [b, width] of each hidden layer."""

    logits: Tensor
    layers: tuple[Tensor, ...]

    @property
    def features(self) -> Tensor:
        """What the classifier sees."""
        return self.layers[-1]


def split_outputs(outputs: Outputs, sizes: list[int]) -> list[Outputs]:
    """Those of batches that went through as one."""
    logits, layers = outputs
    parts = zip(*(tensor.split(sizes) for tensor in (logits, *layers)), strict=True)
    return [Outputs(own[0], own[1:]) for own in parts]


class Head(nn.Module):
    """Hidden layers, then a classifier: [b, width] → `Outputs`."""

    def __init__(self, layers: Sequence[nn.Module], classifier: nn.Module) -> None:
        super().__init__()
        self.layers, self.classifier = nn.ModuleList(layers), classifier

    def forward(self, x: Tensor) -> Outputs:
        layers = []
        for layer in self.layers:
            x = layer(x)
            layers.append(x)
        return Outputs(self.classifier(x), tuple(layers))

    def logits_with_fixed_classifier(self, features: Tensor) -> Tensor:
        """Logits whose gradient reaches the features but not the classifier's weights."""
        weights = {name: weight.detach() for name, weight in self.classifier.named_parameters()}
        return functional_call(self.classifier, weights, features)


class Twins(nn.ModuleList):
    """Features [b, d] → the mean of its classifiers' logits [b, K]."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([twin(features) for twin in self]).mean(dim=0)


class UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features)


def dense(before: int, after: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(Linear(before, after), nn.BatchNorm1d(after), activation)


def bottleneck_head(width: int, classes: int) -> Head:
    return Head([dense(width, BOTTLENECK, nn.ReLU())], nn.Linear(BOTTLENECK, classes))


def two_layer_classifier(hidden: int, classes: int) -> nn.Sequential:
    return nn.Sequential(Linear(BOTTLENECK, hidden), nn.ReLU(), nn.Linear(hidden, classes))


def spherical_head(width: int, classes: int, radius: float) -> Head:
    bottleneck = nn.Sequential(Linear(width, BOTTLENECK), ToSphere(radius))
    return Head([bottleneck], SphericalLogits(BOTTLENECK, classes, radius))


def manifold_head(width: int, classes: int, first: int, second: int) -> Head:
    layers = [dense(width, first, nn.LeakyReLU(0.2)), dense(first, second, nn.Tanh())]
    return Head(layers, nn.Linear(second, classes))
