"""The settings of a method that is given as a class, and so has no config file."""

import inspect
from typing import Any

from uda.arguments import keyword_parameters
from uda.runs.config.compose import choices


def shipped_ancestor(cls: type) -> str:
    names = (base.__module__.removeprefix("uda.methods.") for base in cls.__mro__)
    return next((name for name in names if name in choices("method")), "source_only")


def settings_of(cls: type, parent: dict[str, Any], given: list[str]) -> dict[str, Any]:
    """The parent's settings, except where the class has defaults of its own or takes none."""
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
    typed = {key.split(".")[1] for key in given if key.startswith("method.")}
    arguments = {key: parent[key] for key in parent if key in inherited | typed}
    return {"_target_": cls, "name": cls.__name__.lower(), **arguments}
