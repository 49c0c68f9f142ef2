"""A last layer that some stored models have: it keeps the prediction, and sets its confidence."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Calibration(nn.Module):
    """Backbone features [b, d] and the head's logits [b, K] → probabilities [b, K].

    A probe, `scale`·logits + unit features·`weight` [d, K] + `bias` [K], has learnt what the run's
    opinions say of the target. The chance of the head's class is σ(the probe's log-odds for it +
    `offset`). The other classes share the rest as the probe would, evened out as far as it takes
    for the head's class to stay first.
    """

    weight: Tensor
    bias: Tensor
    scale: Tensor
    offset: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, scale: Tensor, offset: Tensor) -> None:
        super().__init__()
        values = {"weight": weight, "bias": bias, "scale": scale, "offset": offset}
        for name, value in values.items():
            self.register_buffer(name, value)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        classes = logits.shape[1]
        # From the logits, since an export would fix the device of a tensor that is made here.
        is_chosen = torch.zeros_like(logits).scatter(1, logits.argmax(1, keepdim=True), 1.0) > 0
        scores = self.scale * logits + F.normalize(features) @ self.weight + self.bias
        others = torch.where(is_chosen, -1e4, scores)
        odds = (scores * is_chosen).sum(dim=1, keepdim=True) - others.logsumexp(1, keepdim=True)
        chance = (odds + self.offset).sigmoid().clamp(1.01 / classes, 0.999)
        shares, even = others.softmax(dim=1), 1 / (classes - 1)
        room = 0.995 * chance / (1 - chance) - even
        kept = (room / (shares.amax(dim=1, keepdim=True) - even).clamp(min=1e-6)).clamp(max=1)
        return torch.where(is_chosen, chance, (1 - chance) * (even + kept * (shares - even)))
