"""Unsupervised domain adaptation with PyTorch Lightning."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from uda.errors import UdaError

if TYPE_CHECKING:
    from uda.api import adapt, distill
    from uda.inference.evaluate import evaluate
    from uda.inference.load import load, predict
    from uda.inference.model import Model
    from uda.inference.predictor import Prediction
    from uda.review.auditing import audit
    from uda.runs.run import Run

__all__ = [
    "Model",
    "Prediction",
    "Run",
    "UdaError",
    "adapt",
    "audit",
    "distill",
    "evaluate",
    "load",
    "predict",
]
_HOMES = {
    "adapt": "api",
    "distill": "api",
    "audit": "review.auditing",
    "evaluate": "inference.evaluate",
    "load": "inference.load",
    "predict": "inference.load",
    "Model": "inference.model",
    "Prediction": "inference.predictor",
    "Run": "runs.run",
}

# These libraries report home unless they are told not to, and read that only as they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that `uda --help` answers at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'uda' has no attribute {name!r}")
    return getattr(importlib.import_module(f"uda.{_HOMES[name]}"), name)
