"""Which target images are most worth an answer."""

import torch
from torch import Tensor

REVIEWED, CANDIDATES = 100, 1000
LEAST_DOUBT = 0.01


def review_order(
    likeness: Tensor, beliefs: Tensor, answered: Tensor, copies: Tensor, barred: Tensor
) -> list[int]:
    """Rows of `likeness` [n, n], such that any first part of the list is a good batch.

    Each most raises Σᵢ doubtᵢ·likeness(i, the nearest row that has been asked about). So it stands
    for many doubtful images, and is unlike those before it and those `answered` [a]. Of images that
    are `copies` [n] under one number, only one comes. Rows that are `barred` [b] play no part.
    """
    scale = likeness.diagonal().rsqrt()
    first, second = beliefs.topk(2).values.unbind(dim=1)
    # Until answers have tested the beliefs, their doubt says less, and the review ranges wider.
    doubt = (1 - first + second).clamp(min=0) ** (2 if len(answered) else 1) + LEAST_DOUBT
    doubt[torch.isin(copies, copies[torch.cat([answered, barred])])] = 0
    rows = doubt.argsort(descending=True, stable=True)[: min(CANDIDATES, int((doubt > 0).sum()))]
    gains, doubt, copies = likeness[rows][:, rows], doubt[rows], copies[rows]
    gains *= scale[rows].outer(scale[rows])
    if len(answered):
        gains -= (likeness[answered][:, rows] * scale[answered].outer(scale[rows])).amax(0).relu()
    gains.clamp_(min=0)
    is_open = torch.ones(len(rows), dtype=torch.bool)
    order: list[int] = []
    while is_open.any() and len(order) < REVIEWED:
        best = int((gains @ doubt).where(is_open, -1).argmax())
        order.append(int(rows[best]))
        is_open &= copies != copies[best]
        gains.sub_(gains[best].clone()).clamp_(min=0)
    return order
