"""`key=value` arguments for the commands that need no composed config."""

import os
from typing import Any, TypeVar

from pydantic import ValidationError

from uda.commands.parsing.overrides import unquoted
from uda.data.readers.options import OPTIONS
from uda.errors import UdaError
from uda.runs.config.fields import Group, explain

Options = TypeVar("Options", bound=Group)


def parse_options(arguments: list[str], model: type[Options]) -> Options:
    values: dict[str, Any] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or key not in model.model_fields:
            names = sorted(model.model_fields, key=lambda name: name in OPTIONS)
            known = ", ".join(f"{name}=" for name in names)
            raise UdaError(f"Cannot use {argument!r}. The settings are {known}.")
        values[key] = unquoted(value)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UdaError(explain(error)) from error


def with_folder_as(key: str, arguments: list[str]) -> list[str]:
    """The one argument that is no setting, as the setting `key`."""
    folders = [argument for argument in arguments if "=" not in argument or os.path.isdir(argument)]
    if len(folders) > 1:
        raise UdaError(f"Give one folder, not {len(folders)}. Quote a name that has spaces.")
    return [f"{key}={argument}" if argument in folders else argument for argument in arguments]
