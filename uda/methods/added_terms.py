"""`method.terms`: further losses on any method, from the outputs that its step computes anyway."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import torch
from pydantic import AfterValidator
from torch import Tensor

from uda.arguments import NonNegative, checked, checked_arguments
from uda.data.batches.batch import Stream
from uda.errors import UdaError
from uda.methods.terms import TERMS
from uda.networks.heads import Outputs

Weighted = Mapping[str, tuple[float, Tensor]]
# What a term's function may take, and the stream that each comes from.
INPUTS: dict[str, Stream] = {"source": "source", "target": "target", "labels": "source"}


def _normalised(terms: dict[str, Any] | None) -> dict[str, Any] | None:
    """One spelling, and one order, for one loss. A term that is set to null is left out."""
    given = sorted((terms or {}).items())
    return {name: _term(name, value) for name, value in given if value is not None} or None


def _term(name: str, value: Any) -> float | dict[str, Any]:
    key = f"method.terms.{name}"
    options = dict(value) if isinstance(value, Mapping) else {"weight": value}
    if name == "total" or not name.isidentifier():
        raise UdaError(f"{key}: name a term with letters, digits and _, and not `total`.")
    if "weight" not in options:
        raise UdaError(f"{key}.weight needs a value.")
    weight = checked(NonNegative, options.pop("weight"), key)
    if "_target_" in options:
        checked(str, options["_target_"], f"{key}._target_")
    elif name in TERMS:
        options = checked_arguments(TERMS[name][1], options, key)
    else:
        raise UdaError(
            f"{key} is not one of {', '.join(TERMS)}. For a function of your own, set "
            f"{key}._target_ and {key}.weight."
        )
    return {"weight": weight, **options} if options else weight


# By name, a weight, or a mapping of `weight`, the function's options, and perhaps its `_target_`.
TermSettings = Annotated[dict[str, Any] | None, AfterValidator(_normalised)]


class Term:
    """A user's function is imported when training needs it, and never by loading a model."""

    def __init__(self, name: str, value: float | Mapping[str, Any]) -> None:
        self.name = name
        self.options: dict[str, Any] = (
            dict(value) if isinstance(value, Mapping) else {"weight": value}
        )
        self.weight, self.path = self.options.pop("weight"), self.options.pop("_target_", None)
        self.title = name if self.path else TERMS[name][0]

    @cached_property
    def function(self) -> Callable[..., Tensor]:
        if not self.path:
            return TERMS[self.name][1]
        try:
            function = pkgutil.resolve_name(self.path)
            inputs = INPUTS.keys() & inspect.signature(function).parameters.keys()
            if not (inputs and inspect.isfunction(function)):
                raise TypeError("it must be a function of `source`, `target` or `labels`")
            inspect.signature(function).bind(**dict.fromkeys(inputs), **self.options)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            setting = f"method.terms.{self.name}._target_={self.path}"
            raise UdaError(f"Cannot use {setting}: {error}.") from error
        return function

    @cached_property
    def inputs(self) -> list[str]:
        return [name for name in INPUTS if name in inspect.signature(self.function).parameters]

    def __call__(self, available: Mapping[str, Any]) -> Tensor:
        value = self.function(**{name: available[name] for name in self.inputs}, **self.options)
        if not (isinstance(value, Tensor) and value.ndim == 0):
            raise UdaError(f"{self.path} must return a tensor of one number, such as a mean.")
        return value


class AddedTerms:
    """Between `watch` and `join`, it keeps for each domain the latest that `outputs_of` gives
    for the first view that it was given."""

    def __init__(self, settings: dict[str, Any] | None) -> None:
        self.terms = [Term(name, value) for name, value in (_normalised(settings) or {}).items()]
        self._batch: Any = None
        self._outputs: dict[str, Outputs] = {}
        self._views: dict[str, Tensor] = {}

    @property
    def titles(self) -> list[str]:
        return [term.title for term in self.terms]

    @property
    def streams(self) -> dict[Stream, int]:
        return {INPUTS[name]: 1 for term in self.terms for name in term.inputs}

    @property
    def are_waiting(self) -> bool:
        return self._batch is not None

    def read(self, name: str) -> bool:
        return any(name in term.inputs for term in self.terms)

    def watch(self, batch: Any) -> None:
        self._batch, self._outputs, self._views = batch if self.terms else None, {}, {}

    def note(self, batches: Sequence[Tensor], outputs: Sequence[Outputs]) -> None:
        if not (self.are_waiting and torch.is_grad_enabled()):
            return
        for name in ("source", "target"):
            stream = getattr(self._batch, name)
            views = (
                [] if not stream else stream.images if stream.images.ndim == 5 else [stream.images]
            )
            for batch, own in zip(batches, outputs, strict=True):
                if any(map(batch.is_set_to, [self._views[name]] if name in self._views else views)):
                    self._views[name], self._outputs[name] = batch, own

    def join(self, own: Weighted, outputs_of: Callable[..., list[Outputs]]) -> Weighted:
        """A domain that the step has not given to `outputs_of` gets a pass here."""
        if not self.are_waiting:
            return own
        for name in filter(self.read, ("source", "target")):
            if name not in self._outputs:
                images = getattr(self._batch, name).images
                (self._outputs[name],) = outputs_of(images[0] if images.ndim == 5 else images)
        labels = self._batch.source and self._batch.source.labels
        available, joined = {"labels": labels, **self._outputs}, dict(own)
        self.watch(None)
        for term in self.terms:
            name = f"added_{term.name}" if term.name in own else term.name
            joined[name] = term.weight, term(available)
        return joined
