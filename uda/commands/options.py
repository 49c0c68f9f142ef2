"""`key=value` arguments for the commands that need no composed config."""

import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from uda.commands.overrides import unquoted
from uda.errors import UdaError
from uda.runs.settings import Group, explain

Options = TypeVar("Options", bound=Group)


def parse_options(arguments: list[str], model: type[Options]) -> Options:
    values: dict[str, Any] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or key not in model.model_fields:
            known = ", ".join(f"{name}=" for name in model.model_fields)
            raise UdaError(f"Cannot use {argument!r}. The settings are {known}.")
        values[key] = unquoted(value)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UdaError(explain(error)) from error


def refuse_overwriting(output: Path, *inputs: Path) -> None:
    if os.path.isdir(output):
        raise UdaError(f"output={output} is a folder. Name a file.")
    if any(os.path.realpath(output) == os.path.realpath(path) for path in inputs):
        raise UdaError(f"output={output} is also an input. Name another file.")
