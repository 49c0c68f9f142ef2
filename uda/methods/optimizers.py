"""The optimisers that methods train with."""

import torch
from torch.optim import SGD, Optimizer


def restart(optimizer: Optimizer) -> None:
    """Forget every earlier step."""
    optimizer.state.clear()
    if isinstance(optimizer, SGD) and optimizer.defaults["momentum"]:
        # Fused SGD leaves these uninitialised if a gradient scaler skips its first step.
        for group in optimizer.param_groups:
            for weight in group["params"]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
