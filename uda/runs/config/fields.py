"""What all settings share: their types, and the messages for a wrong one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from uda.data.readers.options import Patterns
from uda.errors import UdaError, did_you_mean
from uda.runs.config.compose import GROUPS


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


Place = Annotated[Path, AfterValidator(absolute)]
Names = Patterns  # One, or several as [a,b].


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


def nodes_in(config: Any) -> Iterator[dict[str, Any]]:
    """Every mapping in it, however deep."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    for part in config if isinstance(config, list) else ():
        yield from nodes_in(part)


def no_such_setting(parent: str, name: str, known: Sequence[str]) -> UdaError:
    return UdaError(f"{parent}.{name} is not a setting.{did_you_mean(name, known, f'{parent}.')}")


def explain(error: ValidationError) -> str:
    """One line per setting. A union's alternatives add parts to the key, so it is cut to two."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        depth = 2 if problem["loc"][0] in (*GROUPS, "second_opinion") else 1
        key = ".".join(map(str, problem["loc"][:depth]))
        reason = problem["msg"].removeprefix("Value error, ")
        line = f"{key}={problem['input']}: {reason[0].lower()}{reason[1:]}."
        if problem["type"] == "extra_forbidden":
            line = f"{key} is not a setting. `uda train --cfg job` lists them."
        if problem["type"] == "missing":
            line = f"{key} needs a value."
        lines.setdefault(key, line)
    return "\n".join(lines.values())
