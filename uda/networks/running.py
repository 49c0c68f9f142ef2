"""Running a network without training it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


def images_per_batch(device: torch.device) -> int:
    """Small batches stay within a CPU's caches; large ones keep a GPU busy."""
    return 128 if device.type == "cuda" else max(8, 2 * torch.get_num_threads())


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training
