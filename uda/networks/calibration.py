"""The last layer of a model: it keeps the head's prediction, and says how likely that is right."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_ROWS, COMPONENTS, RIDGE = 5000, 384, 0.02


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


def fit_calibration(features: Tensor, logits: Tensor, beliefs: Tensor) -> Calibration:
    """On features [n, d] and logits [n, K], to give the probabilities `beliefs` [n, K]."""
    from scipy.optimize import minimize_scalar

    rows = torch.linspace(0, len(logits) - 1, min(len(logits), MAX_ROWS)).long()
    features, logits, beliefs = features[rows], logits[rows], beliefs[rows]
    centre = (unit := F.normalize(features)).mean(dim=0)
    _, spread, axes = torch.linalg.svd(unit - centre, full_matrices=False)
    spread = spread[:COMPONENTS] / len(rows) ** 0.5
    whiten = axes[:COMPONENTS].T / (spread + spread.mean() + 1e-4)
    inputs, classes = (unit - centre) @ whiten, logits.shape[1]
    shapes = (inputs.shape[1], classes), (classes,), ()
    weight, bias, scale = (torch.zeros(shape, requires_grad=True) for shape in shapes)
    optimiser = torch.optim.LBFGS([weight, bias, scale], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        fit = F.cross_entropy(scale * logits + inputs @ weight + bias, beliefs)
        (total := fit + RIDGE * weight.square().sum() / len(rows)).backward()
        return total.detach()

    optimiser.step(loss)
    weight = whiten @ weight.detach()
    probe = weight, bias.detach() - centre @ weight, scale.detach()
    wanted = beliefs.gather(1, logits.argmax(1, keepdim=True)).mean()

    def gap(offset: float) -> float:
        chances = Calibration(*probe, torch.tensor(float(offset)))(features, logits).amax(dim=1)
        return float((chances.mean() - wanted).abs())

    offset = minimize_scalar(gap, bounds=(-4, 4), method="bounded").x
    return Calibration(*probe, torch.tensor(float(offset)))
