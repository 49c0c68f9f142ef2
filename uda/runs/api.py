"""Adapt, load and predict from Python."""

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from uda.methods import Method
from uda.networks import Backbone
from uda.runs.prediction import Model, Prediction, load
from uda.runs.recipes import custom_config
from uda.runs.settings import Settings
from uda.runs.training import Run, train

__all__ = ["Model", "Prediction", "Run", "adapt", "load", "predict"]


def adapt(
    source: Any,
    target: Any,
    *,
    method: str | type[Method] = "self_training",
    backbone: str | nn.Module = "dinov2_small",
    target_test: Any = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train as `uda train experiment=quick` does, with the same folder, cache and resuming.

    `source`, `target` and `target_test` are folders, list files or torch datasets. A `method` given
    as a class trains with its own defaults, for source only's length. A `backbone` given as a
    module is copied, and left untouched. `settings` are the command line's: {"seed": 1}.
    """
    overrides = {key: _plain(value) for key, value in (settings or {}).items()}
    own = None if isinstance(backbone, str) else copy.deepcopy(backbone)
    if own is not None:
        name = type(own).__name__
        overrides = {"backbone.name": name} | overrides
        if isinstance(own, Backbone):
            overrides |= {"backbone.frozen": own.frozen, "backbone.image_size": own.image_size}
    config = custom_config(
        method if isinstance(method, str) else "source_only",
        backbone if isinstance(backbone, str) else "python",
        overrides,
    )
    if not isinstance(method, str):
        given = {
            key: value for key, value in config["method"].items() if f"method.{key}" in overrides
        }
        config["method"] = {"_target_": method, "name": method.__name__.lower(), **given}
    domains = {"source": source, "target": target, "target_test": target_test}
    config["dataset"] |= {
        name: _plain(value) for name, value in domains.items() if value is not None
    }
    return train(Settings.parse(config), own)


def predict(checkpoint: str | Path, images: Any, top_k: int = 1) -> Iterator[Prediction]:
    """Short for `load(checkpoint).predict(images, top_k)`."""
    return load(checkpoint).predict(images, top_k)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
