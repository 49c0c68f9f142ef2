"""Checking settings against the type annotations of whatever receives them."""

import inspect
import typing
from collections.abc import Mapping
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


def keyword_parameters(cls: type) -> dict[str, tuple[Any, Any]]:
    """The type and default of each keyword-only argument that `cls` or its bases take."""
    parameters: dict[str, tuple[Any, Any]] = {}
    for base in cls.__mro__:
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            found = inspect.signature(constructor).parameters.values()
            if names := [p for p in found if p.kind is p.KEYWORD_ONLY]:
                types = typing.get_type_hints(constructor, include_extras=True)
                parameters = {
                    p.name: (types.get(p.name, Any), p.default) for p in names
                } | parameters
    return parameters


def checked_arguments(cls: type, values: Mapping[str, Any], group: str) -> dict[str, Any]:
    """`values` as the types that `cls` declares, or an error that names the setting."""
    parameters, checked = keyword_parameters(cls), {}
    for name, value in values.items():
        if name not in parameters:
            raise UdaError(f"{group}.{name} is not a setting. Choose from {', '.join(parameters)}.")
        adapter = TypeAdapter(parameters[name][0], config=ConfigDict(arbitrary_types_allowed=True))
        try:
            checked[name] = adapter.validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise UdaError(f"{group}.{name}={value}: {reason[0].lower()}{reason[1:]}.") from error
    return checked
