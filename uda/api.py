"""`uda.adapt` and `uda.distill`, and the run that the commands share with it."""

import copy
import inspect
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uda.arguments import keyword_parameters
from uda.data.custom import are_several
from uda.ranks import rank
from uda.runs.config.compose import adapting_defaults, choices, compose, resolved
from uda.runs.config.groups import DOMAINS
from uda.runs.config.settings import Settings
from uda.runs.config.settle import settle
from uda.runs.run import BeforeWork, Run, start_or_resume
from uda.runs.teacher import with_teachers_data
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
    `best`, or `quick` if a method or a backbone is named. A `method` given as a class takes the
    settings of the shipped method that it extends. A `backbone` given as a module is copied, and
    left untouched. `settings` are the command line's, such as {"seed": 1}, and `config_dir` is its
    `--config-dir`.
    """
    name = method if not isinstance(method, type) else _shipped_ancestor(method)
    named = {"experiment": experiment, "method": name, "backbone": backbone}
    values = dict(settings or {}) | {key: own for key, own in named.items() if own is not None}
    own = None
    if not isinstance(backbone, str | None):
        from uda.networks import Backbone

        own = copy.deepcopy(backbone)
        values = {"backbone.name": type(own).__name__} | values | {"backbone": "python"}
        if isinstance(own, Backbone):
            values |= {"backbone.frozen": own.frozen, "backbone.image_size": own.image_size}
    # Datasets are no config values, so they join after composing.
    domains = {n: values.pop(f"dataset.{n}") for n in DOMAINS if f"dataset.{n}" in values}
    given = {"source": source, "target": target, "target_test": target_test}
    domains |= {name: images for name, images in given.items() if images is not None}
    config = resolved(compose(adapting_defaults(values) | values, config_dir))
    config["dataset"] |= {name: _plain(images) for name, images in domains.items()}
    if isinstance(method, type):
        config["method"] = _settings_of(method, config["method"], values)
    return run(settle(config | {"typed": list(values)}), own)


def distill(
    teacher: Run | str | Path,
    images: Any = None,
    *,
    backbone: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config_dir: str | Path | None = None,
) -> Run:
    """Train a small network on what a finished run says of its own images, and of more `images`."""
    place = teacher.folder if isinstance(teacher, Run) else teacher
    values = {"experiment": "distill", "teacher": place, "backbone": backbone, **(settings or {})}
    domains = {n: values.pop(f"dataset.{n}") for n in DOMAINS if f"dataset.{n}" in values}
    config = resolved(compose(values, config_dir))
    config["dataset"] |= {
        n: _plain(own) for n, own in {"target_further": images, **domains}.items()
    }
    return run(settle(with_teachers_data(config, list(settings or {}))))


def run(
    settings: Settings,
    own_backbone: "nn.Module | None" = None,
    before_work: BeforeWork | None = None,
) -> Run:
    """A run together with what is made from its finished folder."""
    finished = start_or_resume(settings, own_backbone, _figures, before_work)
    is_there = finished.skipped and RunFiles(finished.folder).report.exists()
    if settings.report and not is_there and rank() == 0:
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


def _shipped_ancestor(cls: type) -> str:
    names = (base.__module__.removeprefix("uda.methods.") for base in cls.__mro__)
    return next((name for name in names if name in choices("method")), "source_only")


def _settings_of(cls: type, parent: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """The parent's, except where the class has defaults of its own that no key overrules."""
    own = [base for base in cls.__mro__ if not getattr(base, "is_shipped", lambda: True)()]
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
    overruled = {key.split(".")[1] for key in keys if key.startswith("method.")}
    arguments = {key: parent[key] for key in parent if key in inherited | overruled}
    return {"_target_": cls, "name": cls.__name__.lower(), **arguments}
