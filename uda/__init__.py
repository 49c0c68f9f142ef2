"""Unsupervised domain adaptation with PyTorch Lightning."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from uda.errors import UdaError

if TYPE_CHECKING:
    from uda.api import Model, Prediction, Run, adapt, evaluate, load, predict

__all__ = ["Model", "Prediction", "Run", "UdaError", "adapt", "evaluate", "load", "predict"]

# These libraries report home unless they are told not to, and read that only as they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that `uda --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'uda' has no attribute {name!r}")
    return getattr(importlib.import_module("uda.api"), name)
