"""A head as plain data, so that a model is built again without the method that trained it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from uda.networks.heads import Head, Twins, UnitLength
from uda.networks.linear import Linear
from uda.networks.spherical import SphericalLogits, ToSphere
from uda.networks.traced_head import Traced

Layers = dict[str, Any]

# Each layer that a description may name, and how to read its constructor's arguments off it.
ARGUMENTS: dict[type[nn.Module], Callable[[Any], tuple[Any, ...]]] = {
    nn.Linear: lambda m: (m.in_features, m.out_features, m.bias is not None),
    nn.BatchNorm1d: lambda m: (m.num_features, m.eps, m.momentum, m.affine, m.track_running_stats),
    nn.LeakyReLU: lambda m: (m.negative_slope,),
    nn.Dropout: lambda m: (m.p,),
    ToSphere: lambda m: (m.radius,),
    SphericalLogits: lambda m: (m.weight.shape[1], m.weight.shape[0], m.radius),
    **dict.fromkeys((nn.ReLU, nn.Tanh, nn.Identity, UnitLength), lambda m: ()),
}
CONTAINERS: dict[type[nn.Module], Callable[[list[nn.Module]], nn.Module]] = {
    Head: lambda parts: Head(parts[:-1], parts[-1]),
    nn.Sequential: lambda parts: nn.Sequential(*parts),
    Twins: Twins,
}


def describe(head: nn.Module) -> Layers | None:
    """None for a head with a layer of another kind, or one that its description would not equal."""
    try:
        layers = _described(head)
    except KeyError:
        return None
    return (
        layers if rebuild(layers, "meta").state_dict().keys() == head.state_dict().keys() else None
    )


def rebuild(layers: Mapping[str, Any], device: str = "cpu") -> nn.Module:
    """A traced head comes with its weights. Any other awaits a state dict."""
    if layers["layer"] == "Traced":
        return Traced(layers["graph"])
    (kind,) = (kind for kind in (*ARGUMENTS, *CONTAINERS) if kind.__name__ == layers["layer"])
    if kind in CONTAINERS:
        return CONTAINERS[kind]([rebuild(part, device) for part in layers["parts"]])
    with torch.device(device):
        return kind(*layers["arguments"])


def _described(layer: nn.Module) -> Layers:
    kind = nn.Linear if type(layer) is Linear else type(layer)  # They differ only in training.
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        raise KeyError(kind)
    if kind not in CONTAINERS:
        return {"layer": kind.__name__, "arguments": list(ARGUMENTS[kind](layer)), "parts": []}
    parts: Any = [*layer.layers, layer.classifier] if isinstance(layer, Head) else layer
    return {"layer": kind.__name__, "arguments": [], "parts": list(map(_described, parts))}
