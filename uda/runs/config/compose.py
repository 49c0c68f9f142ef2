"""Hydra composes every config. This is the way in from Python, and what the YAML files need."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from uda.errors import UdaError
from uda.runs.config.own_files import own_files_first

GROUPS = ("method", "dataset", "backbone", "trainer", "callbacks", "logger", "experiment")
NAMING = {"method", "method._target_", "backbone", "backbone.name"}


def choices(group: str) -> list[str]:
    names = (file.name for file in files("uda.conf").joinpath(group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def adapting_defaults(typed: Collection[str]) -> dict[str, str]:
    """What `uda adapt` and `uda.adapt` add to the keys that the user has `typed`."""
    is_pair = any(key.startswith("backbone.second") for key in typed)
    experiment = "best" if is_pair or NAMING.isdisjoint(typed) else "quick"
    defaults = {"experiment": experiment, "dataset": "custom", "report": "true"}
    return {key: value for key, value in defaults.items() if key not in typed}


def compose(settings: Mapping[str, Any], config_dir: str | Path | None = None) -> DictConfig:
    """What `uda train key=value ...` composes. Values are taken as they are, never parsed."""
    chosen = [key for key in GROUPS if not isinstance(settings.get(key, {}), dict)]
    overrides = [f"{key}={quoted(settings[key])}" for key in chosen if settings[key]]
    if config_dir is not None:
        if not os.path.isdir(config_dir):
            raise UdaError(f"{config_dir} is not a folder of configs.")
        overrides.append(f"hydra.searchpath=[{quoted(f'file://{os.path.abspath(config_dir)}')}]")
    try:
        with (
            _apart_from_the_caller(),
            own_files_first(config_dir),
            hydra.initialize_config_module("uda.conf", version_base="1.3"),
        ):
            config = hydra.compose("config", overrides)
        OmegaConf.set_struct(config, False)  # `Settings` names a key that does not exist.
        with flag_override(config, "allow_objects", True):
            for key, value in settings.items():
                if key not in chosen:
                    OmegaConf.update(config, key, escaped(value))
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UdaError(in_short(error)) from error
    return config


def resolved(config: DictConfig) -> dict[str, Any]:
    try:
        OmegaConf.to_container(config, throw_on_missing=True)  # Before others refer to the gap.
        values: Any = OmegaConf.to_container(config, resolve=True)
    except MissingMandatoryValue as error:
        raise UdaError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise UdaError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return values


def escaped(value: Any) -> Any:
    """OmegaConf would take `${` in a path for an interpolation."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(escaped, value))
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return value.replace("${", r"\${") if isinstance(value, str) else value


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def in_short(error: Exception) -> str:
    """One of Hydra's errors, without its search path and advice."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"{group}={name} is not one of {', '.join(error.options)}."
    cause = f" ({str(error.__cause__).splitlines()[0]})" if str(error.__cause__ or "") else ""
    return " ".join(str(error).strip().split("\n\n")[0].splitlines()[:4]) + cause


@contextmanager
def _apart_from_the_caller() -> Iterator[None]:
    """Hydra's state is global, and a caller that is a Hydra app has its own in it."""
    store, theirs = ConfigStore.instance(), GlobalHydra.instance().hydra
    schemas, base, job = (
        store.repo,
        version.VersionBase.instance().getbase(),
        JobRuntime().conf.copy(),
    )
    store.repo = {name: node for name, node in schemas.items() if name.startswith(("hydra", "_"))}
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        store.repo, GlobalHydra.instance().hydra, JobRuntime().conf = schemas, theirs, job
        version.VersionBase.instance().version_base = base


def _from_block(key: str, *fallback: Any, _root_: DictConfig) -> Any:
    """`key` from the `adapter`, `frozen`, `scratch` or dataset's block, or else from `default`.

    A fine-tuned backbone's own block comes before the dataset's, and one that an experiment names
    as `recipe` before all.
    """
    backbone, blocks = _root_.backbone, _root_.method.get("recipes", {})
    trained = _root_.dataset.name if backbone.pretrained or backbone.weights else "scratch"
    own = "adapter" if backbone.get("adapter") else "frozen" if backbone.frozen else trained
    tuned = backbone.label if own == _root_.dataset.name else own
    for block in (_root_.get("recipe") or own, tuned, own, "default"):
        if key in blocks.get(block, {}):
            return blocks[block][key]
    if not fallback:
        raise KeyError(f"method.recipes.default has no {key}")
    return fallback[0]


def _if_trained(value: Any, *, _root_: DictConfig) -> Any:
    return value if "_target_" in _root_.method else None


OmegaConf.register_new_resolver("recipe", _from_block, replace=True)
OmegaConf.register_new_resolver("if_trained", _if_trained, replace=True)
OmegaConf.register_new_resolver("any", lambda *values: any(values), replace=True)
OmegaConf.register_new_resolver("one_of", lambda value, *values: value in values, replace=True)
OmegaConf.register_new_resolver(
    "expanded", lambda path: os.path.expanduser(str(path)), replace=True
)
OmegaConf.register_new_resolver("at_least_one", lambda count: count or 1, replace=True)
