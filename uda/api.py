"""`uda.adapt`, and the run that the commands share with it."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uda.data.custom import are_several
from uda.runs import devices
from uda.runs.config.compose import compose, default_experiment, resolved
from uda.runs.config.groups import DOMAINS
from uda.runs.config.own_method import settings_of, shipped_ancestor
from uda.runs.config.settings import Settings
from uda.runs.run import BeforeWork, Run, start_or_resume
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:
    from torch import nn

    from uda.methods import Method


def adapt(
    source: Any,
    target: Any,
    *,
    experiment: str | None = None,
    method: "str | type[Method] | None" = None,
    backbone: "str | nn.Module | None" = None,
    target_test: Any = None,
    settings: Mapping[str, Any] | None = None,
    config_dir: str | Path | None = None,
) -> Run:
    """Adapt as `uda adapt` does, with the same folder, cache and resuming.

    `source`, `target` and `target_test` are folders, list files or torch datasets. `source` may
    also be a list of those, a model.ckpt, or None beside `dataset.classes`. The experiment is
    `best`, unless a method or a backbone is named. A pretrained backbone then gets its estimate
    unless it is fine-tuned. A `method` given as a class takes the recipe of the shipped method that
    it extends. A `backbone` given as a module is copied, and left untouched. `settings` are the
    command line's, such as {"seed": 1}, and `config_dir` is its `--config-dir`.
    """
    values = {"experiment": experiment, "dataset": "custom"} | dict(settings or {})
    if method is not None:
        values["method"] = method if isinstance(method, str) else shipped_ancestor(method)
    own = None
    if isinstance(backbone, str):
        values["backbone"] = backbone
    elif backbone is not None:
        from uda.networks import Backbone

        own = copy.deepcopy(backbone)
        values = {"backbone.name": type(own).__name__} | values | {"backbone": "python"}
        if isinstance(own, Backbone):
            values |= {"backbone.frozen": own.frozen, "backbone.image_size": own.image_size}
    if not values["experiment"] and default_experiment(values) == "best":
        values |= {"experiment": "best", "assumed": ["experiment"]}
    elif not values["experiment"] and "method" not in values:
        values |= {"method": "recipe", "assumed": ["method"]}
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
        config["method"] = settings_of(method, config["method"], config["given"])
    return run(Settings.parse(config), own)


def run(
    settings: Settings,
    own_backbone: "nn.Module | None" = None,
    before_work: BeforeWork | None = None,
) -> Run:
    """A run together with what is made from its finished folder."""
    finished = start_or_resume(settings, own_backbone, _figures, before_work)
    is_there = finished.skipped and RunFiles(finished.folder).report.exists()
    if settings.report and not is_there and devices.rank() == 0:
        from uda.reports.files import write_page

        write_page(finished.folder)
    return finished


def _figures(folder: Path) -> Mapping[str, Any]:
    from uda.reports.files import figures_of  # Most runs draw nothing, and need no matplotlib.

    return figures_of(folder)


def _plain(value: Any) -> Any:
    if are_several(value):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
