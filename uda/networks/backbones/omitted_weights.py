"""The weights that a checkpoint to resume from leaves out, since training leaves them alone."""

from collections.abc import Mapping
from typing import Any

from uda.errors import UdaError
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.weights import State
from uda.networks.committee import Committee


def omits_weights(checkpoint: Mapping[str, Any]) -> bool:
    spec = checkpoint["hyper_parameters"]["backbone"]
    is_last = "optimizer_states" in checkpoint or "fixed_checksum" in checkpoint
    return is_last and bool(spec["frozen"] or spec.get("adapter_rank"))


def whole_state(checkpoint: Mapping[str, Any], backbone: Backbone, has_weights: bool) -> State:
    """The checkpoint's state dict for `backbone`, with what it omits.

    That comes from `backbone` if it `has_weights`, and otherwise from its library.
    """
    state = backbone.readable(checkpoint["state_dict"])
    omitted = [name for name in backbone.fixed_tensors() if f"backbone.{name}" not in state]
    if not (omitted and omits_weights(checkpoint)):
        return state
    source = backbone if has_weights else _pretrained(backbone)
    if backbone.adapter_rank and not has_weights:
        source.add_adapters(backbone.adapter_rank)
    if (checksum := checkpoint.get("fixed_checksum")) and checksum != source.fixed_checksum():
        raise UdaError(
            f"The weights of {backbone.origin['name']} are not those that this run began with. "
            "Restore them to go on, or start afresh in another run_dir."
        )
    own = source.state_dict()
    return state | {f"backbone.{name}": own[name] for name in omitted}


def _pretrained(backbone: Backbone) -> Backbone:
    origin, size = backbone.origin, backbone.image_size
    if not backbone.pretrained or origin.get("is_tuned"):
        raise UdaError("This checkpoint omits its frozen backbone. Use model.ckpt.")
    if len(backbone.members) > 1:
        return Committee(list(map(_pretrained, backbone.members)), origin["crops"], size)
    how: dict[str, Any] = {"frozen": True, "image_size": size, "like": backbone.spec}
    return Backbone.create(origin["library"], origin["name"], weights=origin["weights"], **how)
