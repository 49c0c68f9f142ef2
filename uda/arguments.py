"""Checking settings against the type annotations of whatever receives them."""

import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from uda.errors import UdaError


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


_Number = Annotated[float, BeforeValidator(_not_a_switch), Field(allow_inf_nan=False)]
Whole = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
NonNegative = Annotated[_Number, Field(ge=0)]
Positive = Annotated[_Number, Field(gt=0)]
Share = Annotated[_Number, Field(ge=0, le=1)]
Probability = Annotated[_Number, Field(ge=0, lt=1)]


def keyword_parameters(receiver: Callable[..., Any]) -> dict[str, tuple[Any, Any]]:
    """The type and default of each keyword-only argument of a function, or a class or its bases."""
    functions: list[Any] = [receiver]
    if isinstance(receiver, type):
        functions = [vars(base).get("__init__") for base in receiver.__mro__]
    parameters: dict[str, tuple[Any, Any]] = {}
    for function in filter(inspect.isfunction, functions):
        found = inspect.signature(function).parameters.values()
        if names := [p for p in found if p.kind is p.KEYWORD_ONLY]:
            types = typing.get_type_hints(function, include_extras=True)
            parameters = {p.name: (types.get(p.name, Any), p.default) for p in names} | parameters
    return parameters


def checked_arguments(
    receiver: Callable[..., Any], values: Mapping[str, Any], group: str
) -> dict[str, Any]:
    """`values` as the types that `receiver` declares, or an error that names the setting."""
    parameters = keyword_parameters(receiver)
    for name in values:
        if name not in parameters:
            advice = f"Choose from {', '.join(parameters)}." if parameters else "Leave it out."
            raise UdaError(f"{group}.{name} is not a setting. {advice}")
    return {
        name: checked(parameters[name][0], value, f"{group}.{name}")
        for name, value in values.items()
    }


def checked(kind: Any, value: Any, setting: str) -> Any:
    adapter = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UdaError(f"{setting}={value}: {reason[0].lower()}{reason[1:]}.") from error
