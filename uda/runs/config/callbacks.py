"""A user's callbacks: building them, and telling those that change a run from those that watch."""

import ast
from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from uda.errors import UdaError
from uda.runs.config.code_hash import code_hash, is_installed, own_functions

WATCHING = (
    *("Checkpoint", "ProgressBar", "ModelSummary", "Timer"),
    *("LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor"),
)
CHANGING_CALLS = (
    *("setattr", "load_state_dict", "step", "zero_grad", "backward", "apply", "update", "refresh"),
    *(
        "train",
        "eval",
        "freeze",
        "unfreeze",
        "set_frozen",
        "register_hook",
        "register_forward_hook",
    ),
)


def build(name: str, config: Mapping[str, Any]) -> Any:
    from lightning import Callback

    try:
        callback = instantiate(config, _convert_="all")
    except InstantiationException as error:
        raise UdaError(f"Cannot build callbacks.{name}: {error.__cause__ or error}") from error
    if not isinstance(callback, Callback):
        raise UdaError(f"callbacks.{name}._target_ must name a Lightning callback.")
    return callback


def identity_of(callbacks: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The settings and the code of `refresh`, and of any other that may change the result."""
    identity: dict[str, Any] = {}
    for name, config in callbacks.items():
        cls = get_object(config["_target_"])
        if name == "refresh" or not only_watches(cls):
            identity |= {f"callbacks.{name}.{key}": value for key, value in config.items()}
            identity |= {} if is_installed(cls) else {f"callbacks.{name}.code": code_hash(cls)}
    return identity


def code_of(configs: Any) -> list[str]:
    """Hashes of the user's own classes among `trainer.callbacks`, but for those that watch."""
    given = configs if isinstance(configs, list) else [configs]
    named = (one["_target_"] for one in given if isinstance(one, dict) and "_target_" in one)
    classes = [*map(get_object, named), *(type(one) for one in given if hasattr(one, "setup"))]
    return [code_hash(cls) for cls in classes if not (is_installed(cls) or only_watches(cls))]


def only_watches(cls: Any) -> bool:
    """It extends nothing but watchers, and its own code writes to nothing but itself."""
    bases = [base for base in getattr(cls, "__mro__", [cls]) if is_installed(base)]
    names = {base.__name__ for base in bases}
    if names - {"Callback", "Observer", "object"} and names.isdisjoint(WATCHING):
        return False
    return not any(_writes(node) for tree in own_functions(cls) for node in ast.walk(tree))


def _writes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        return name in CHANGING_CALLS or (name.endswith("_") and not name.endswith("__"))
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return ast.unparse(node.value) != "self"
    return isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
