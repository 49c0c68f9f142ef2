"""What RSDA believes about each target image."""

import torch
from torch import Tensor, nn

from uda.functional import Mixture, distances_to_centers, fit_mixture, trust_weights
from uda.networks.heads import Outputs


class PseudoLabels(nn.Module):
    """A label and a weight per target row [n], and the mixture per class [K]."""

    labels: Tensor
    weights: Tensor
    pi: Tensor
    variance: Tensor
    delta: Tensor

    def __init__(self, classes: int, pi_cap: float) -> None:
        super().__init__()
        self.pi_cap = pi_cap
        self.register_buffer("labels", torch.zeros(0, dtype=torch.long))
        self.register_buffer("weights", torch.zeros(0))
        for name in Mixture._fields:
            self.register_buffer(name, torch.zeros(classes))

    def make_room(self, rows: int) -> None:
        if len(self.labels) != rows:
            self.labels, self.weights = self.labels.new_zeros(rows), self.weights.new_zeros(rows)

    def assess(self, target: Outputs) -> tuple[Tensor, Tensor, Mixture]:
        """Each row's distance to its predicted class's centre, the trust γ in it, and the fit."""
        labels, classes = target.logits.argmax(dim=1), len(self.pi)
        distances = distances_to_centers(target.features, labels, classes)
        return distances, *fit_mixture(distances, labels, classes, self.pi_cap)

    def refresh(self, target: Outputs) -> None:
        _, trust, mixture = self.assess(target)
        self.labels.copy_(target.logits.argmax(dim=1))
        self.weights.copy_(trust_weights(trust))
        for name, values in mixture._asdict().items():
            self.get_buffer(name).copy_(values)
