"""The little that the rest of the package needs to know about other processes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def gather_rows(rows: Tensor) -> Tensor:
    """Every rank's [b, ...] as one [ranks·b, ...], for a loss that all ranks then compute alike.

    Each rank can push gradient only into its own rows, and DDP then averages over ranks, so that
    gradient is multiplied by their number. The result is the gradient of a single process.
    """
    return rows if world()[1] == 1 else _GatherRows.apply(rows)


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        rows = rows.contiguous()
        shares = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(shares, rows)
        return torch.cat(shares)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        rank, size = world()
        return gradient.chunk(size)[rank] * size
