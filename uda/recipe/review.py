"""Which target images are most worth an answer."""

import torch
from torch import Tensor

REVIEWED, CANDIDATES = 100, 1000


def review_order(features: Tensor, beliefs: Tensor, answered: Tensor) -> list[int]:
    """Rows of the unit `features` [n, d], such that any first part of the list is a good batch.

    Each most raises Σᵢ doubtᵢ·cos(i, the nearest row that has been asked about). So it stands for
    many doubtful images, and is unlike those before it and those `answered` [a]. Copies come once.
    """
    first, second = beliefs.topk(2).values.unbind(dim=1)
    doubt = (1.01 - first + second).index_fill(0, answered, 0)
    rows = doubt.argsort(descending=True, stable=True)[: min(CANDIDATES, int((doubt > 0).sum()))]
    candidates, doubt = features[rows], doubt[rows]
    gains = candidates @ candidates.T
    if len(answered):
        gains -= (candidates @ features[answered].T).amax(dim=1).clamp(min=0)
    gains.clamp_(min=0)
    is_open = torch.ones(len(rows), dtype=torch.bool)
    order: list[int] = []
    while is_open.any() and len(order) < REVIEWED:
        best = int((gains @ doubt).where(is_open, -1).argmax())
        order.append(int(rows[best]))
        is_open &= (candidates != candidates[best]).any(dim=1)
        gains.sub_(gains[best].clone()).clamp_(min=0)
    return order
