"""Adapt, load, predict and evaluate from Python."""

import copy
import inspect
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from uda.arguments import keyword_parameters
from uda.data import read_domain
from uda.data.custom import are_several
from uda.inference.evaluate import evaluate as score
from uda.inference.load import load
from uda.inference.model import Model, Prediction
from uda.methods import Method
from uda.networks import Backbone
from uda.runs.config.compose import choices, compose, resolved
from uda.runs.config.settings import DOMAINS, Settings
from uda.runs.devices import place
from uda.runs.run import Run, start_or_resume
from uda.storage.run_files import RunFiles

__all__ = ["Model", "Prediction", "Run", "adapt", "evaluate", "load", "predict"]


def adapt(
    source: Any,
    target: Any,
    *,
    experiment: str | None = None,
    method: str | type[Method] | None = None,
    backbone: str | nn.Module | None = None,
    target_test: Any = None,
    settings: Mapping[str, Any] | None = None,
    config_dir: str | Path | None = None,
) -> Run:
    """Train as `uda train` does, with the same folder, cache and resuming.

    `source`, `target` and `target_test` are folders, list files or torch datasets. `source` may
    also be a list of those, or a model.ckpt. With no `experiment`, the method and backbone are the
    quick recipe's, and a pretrained backbone gets its estimate unless it is fine-tuned whole. A
    `method` given as a class takes the recipe of the shipped method that it extends. A `backbone`
    given as a module is copied, and left untouched. `settings` are the command line's, such as
    {"seed": 1}, and `config_dir` is its `--config-dir`.
    """
    values = {"experiment": experiment, "dataset": "custom"} | dict(settings or {})
    if method is not None:
        values["method"] = method if isinstance(method, str) else _shipped_ancestor(method)
    if not values["experiment"] and "method" not in values:
        values |= {"method": "self_training", "assumed": ["method"]}
    own = copy.deepcopy(backbone) if isinstance(backbone, nn.Module) else None
    if own is not None:
        values = {"backbone.name": type(own).__name__} | values | {"backbone": "python"}
        if isinstance(own, Backbone):
            values |= {"backbone.frozen": own.frozen, "backbone.image_size": own.image_size}
    elif backbone is not None:
        values["backbone"] = backbone
    # Datasets are no config values, so they join after composing.
    domains = {n: values.pop(f"dataset.{n}") for n in DOMAINS if f"dataset.{n}" in values}
    named = {"source": source, "target": target, "target_test": target_test}
    domains |= {name: images for name, images in named.items() if images is not None}
    composed = compose(values, config_dir)
    if not values["experiment"] and "estimate" not in values:
        composed.estimate = composed.backbone.frozen and composed.backbone.pretrained
    config = resolved(composed)
    config["dataset"] |= {name: _plain(images) for name, images in domains.items()}
    if isinstance(method, type):
        config["method"] = _for_subclass(method, config["method"], config["given"])
    return run(Settings.parse(config), own)


def predict(
    checkpoint: str | Path, images: Any, top_k: int = 1, *, trust: str | Collection[str] = ()
) -> Iterator[Prediction]:
    """Short for `load(checkpoint, trust=trust).predict(images, top_k)`."""
    return load(checkpoint, trust=trust).predict(images, top_k)


def evaluate(
    checkpoint: str | Path | Model,
    images: Any,
    *,
    class_map: str | Path | None = None,
    skip_unreadable: bool = False,
    trust: str | Collection[str] = (),
    **reading: Any,
) -> dict[str, Any]:
    """What `uda evaluate` writes. `reading` holds options of `read_domain`."""
    domain = read_domain(images, role="evaluate", **reading)
    model = checkpoint if isinstance(checkpoint, Model) else load(checkpoint, trust=trust)
    file = Path(class_map).expanduser() if class_map else None
    return score(model, domain, file, skip_unreadable)


def run(settings: Settings, own_backbone: nn.Module | None = None) -> Run:
    """A run together with what is made from its finished folder."""
    finished = start_or_resume(settings, own_backbone, _figures)
    is_there = finished.skipped and RunFiles(finished.folder).report.exists()
    if settings.report and not is_there and place(settings.trainer).is_first:
        from uda.reports.files import write_page

        write_page(finished.folder)
    return finished


def _shipped_ancestor(cls: type[Method]) -> str:
    names = (base.__module__.removeprefix("uda.methods.") for base in cls.__mro__)
    return next((name for name in names if name in choices("method")), "source_only")


def _for_subclass(cls: type[Method], parent: dict[str, Any], given: list[str]) -> dict[str, Any]:
    """The parent's settings, except where the class has defaults of its own or takes none."""
    own = [base for base in cls.__mro__ if issubclass(base, Method) and not base.is_shipped()]
    signatures = [inspect.signature(vars(b)["__init__"]) for b in own if "__init__" in vars(b)]
    declared = {name for signature in signatures for name in signature.parameters}
    passes_on = all(
        any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        for signature in signatures
    )
    defaults = {name: default for name, (_, default) in keyword_parameters(cls).items()}
    inherited = {
        key
        for key in defaults.keys() & parent.keys() - declared
        if passes_on and parent[key] != defaults[key]
    }
    typed = {key.split(".")[1] for key in given if key.startswith("method.")}
    arguments = {key: parent[key] for key in parent if key in inherited | typed}
    return {"_target_": cls, "name": cls.__name__.lower(), **arguments}


def _figures(folder: Path) -> Mapping[str, Any]:
    from uda.reports.files import figures_of  # Most runs draw nothing, and need no matplotlib.

    return figures_of(folder)


def _plain(value: Any) -> Any:
    if are_several(value):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
