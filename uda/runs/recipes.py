"""The shipped YAML files, and the `${recipe:...}` resolver that they use."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from uda.errors import UdaError

GROUPS = ("method", "dataset", "backbone", "trainer", "logger", "experiment")


def choices(group: str) -> list[str]:
    names = (file.name for file in files("uda.conf").joinpath(group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def resolved(config: DictConfig) -> dict[str, Any]:
    try:
        OmegaConf.to_container(config, throw_on_missing=True)  # Before others refer to the gap.
        values: Any = OmegaConf.to_container(config, resolve=True)
    except MissingMandatoryValue as error:
        raise UdaError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise UdaError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return values


def custom_config(method: str, backbone: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What `uda train dataset=custom method=... backbone=... key=value ...` would compose."""
    layers = [
        _load("config"),
        {"method": _option("method", method), "backbone": _option("backbone", backbone)},
        _load("dataset/custom"),
        {"trainer": _load("trainer/auto")},
        {"logger": _option("logger", overrides.get("logger", "csv"))},
    ]
    config: Any = OmegaConf.merge(*layers)
    del config["defaults"]
    for key, value in overrides.items():
        if key != "logger":
            literal = value.replace("${", r"\${") if isinstance(value, str) else value
            OmegaConf.update(config, key, literal)
    return resolved(config)


def _option(group: str, name: str) -> Any:
    if name not in choices(group):
        raise UdaError(f"{group}={name} is not one of {', '.join(choices(group))}.")
    option = _load(f"{group}/{name}")
    bases = [_option(group, base) for base in option.pop("defaults", []) if base != "_self_"]
    return OmegaConf.merge(*bases, option)


def _load(name: str) -> Any:
    return OmegaConf.create(files("uda.conf").joinpath(f"{name}.yaml").read_text("utf-8"))


def _recipe(key: str, *fallback: Any, _root_: DictConfig) -> Any:
    """`key` from the `frozen`, `scratch` or dataset's block; failing that, from `default`."""
    backbone, recipes = _root_.backbone, _root_.method.get("recipes", {})
    trained = _root_.dataset.name if backbone.pretrained or backbone.weights else "scratch"
    for block in ("frozen" if backbone.frozen else trained, "default"):
        if key in recipes.get(block, {}):
            return recipes[block][key]
    if not fallback:
        raise KeyError(f"method.recipes.default has no {key}")
    return fallback[0]


OmegaConf.register_new_resolver("recipe", _recipe, replace=True)
