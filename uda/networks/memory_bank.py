"""What a method last saw of each target image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.functional.precision import at_least_float32


class MemoryBank(nn.Module):
    """Unit `features` [n, d] and `predictions` [n, K]. A row is at first near to nothing."""

    features: Tensor
    predictions: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(0, width))
        self.register_buffer("predictions", torch.zeros(0, classes))

    def make_room(self, rows: int) -> None:
        if len(self.features) != rows:
            classes = self.predictions.shape[1]
            self.features = self.features.new_zeros(rows, self.features.shape[1])
            self.predictions = self.predictions.new_full((rows, classes), 1 / classes)

    @torch.no_grad()
    def write(self, rows: Tensor, features: Tensor, predictions: Tensor) -> None:
        """Of a row that a batch has twice, the first is kept."""
        first = (rows[:, None] == rows).byte().argmax(dim=1)
        self.features[rows] = F.normalize(features.float())[first]
        self.predictions[rows] = predictions.float()[first]

    @torch.no_grad()
    def neighbours(self, rows: Tensor, features: Tensor, count: int) -> Tensor:
        """The predictions [b, count, K] of the others nearest to `rows` [b] at `features`."""
        likeness = _products(features, self.features).scatter_(1, rows[:, None], -torch.inf)
        return self.predictions[likeness.topk(min(count, max(len(self.features) - 1, 1))).indices]


@at_least_float32
def _products(rows: Tensor, others: Tensor) -> Tensor:
    return rows @ others.T
