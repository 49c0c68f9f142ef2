"""The optimisers that methods train with, and the course of their learning rate."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer

from uda.functional import inverse_decay

OptimizerName = Literal["sgd", "adam", "adamw"]
Decay = Literal["inverse", "cosine", "constant"]


class Schedule(NamedTuple):
    """A linear rise over the share `warmup` of the steps, and a decay."""

    decay: Decay
    inverse_rate: float
    warmup: float

    def factor(self, step: int, length: int, inverse: float | None = None) -> float:
        """On the learning rate. `inverse` replaces the usual value of that decay."""
        rising = round(self.warmup * length)
        factor = min(1, (step + 1) / max(rising, 1))
        if self.decay == "inverse":
            return factor * (inverse or inverse_decay(step, self.inverse_rate))
        if self.decay == "cosine" and step > rising:
            return (1 + math.cos(math.pi * (step - rising) / (length - rising))) / 2
        return factor


def optimizer_factory(
    name: OptimizerName, momentum: float, nesterov: bool, weight_decay: float
) -> Callable[..., Optimizer]:
    if name == "sgd":
        nesterov = nesterov and momentum > 0
        return partial(SGD, momentum=momentum, nesterov=nesterov, weight_decay=weight_decay)
    return partial(Adam if name == "adam" else AdamW, weight_decay=weight_decay)


def restart(optimizer: Optimizer) -> None:
    """Forget every earlier step."""
    optimizer.state.clear()
    if isinstance(optimizer, SGD) and optimizer.defaults["momentum"]:
        # Fused SGD leaves these uninitialised if a gradient scaler skips its first step.
        for group in optimizer.param_groups:
            for weight in group["params"]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
