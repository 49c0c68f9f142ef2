"""Keeps delicate arithmetic out of half precision."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")


def at_least_float32(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with autocast off and half-precision arguments widened."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> R:
        args = tuple(map(_widen, args))
        kwargs = {name: _widen(value) for name, value in kwargs.items()}
        device = next(v for v in (*args, *kwargs.values()) if isinstance(v, Tensor)).device.type
        if not torch.is_autocast_enabled(device):
            return function(*args, **kwargs)
        with torch.autocast(device, enabled=False):
            return function(*args, **kwargs)

    return wrapper


def with_float64(values: Tensor) -> Tensor:
    """On a device that has float64, which Apple's GPUs do not."""
    return values.cpu() if values.device.type == "mps" else values


def _widen(value: Any) -> Any:
    is_half = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value
