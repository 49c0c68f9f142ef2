"""`save_model=false`: last.ckpt is cut down to what predicts, from which the model can be made."""

from typing import TYPE_CHECKING, Any

from uda.networks.backbones.backbone import Backbone, without_paths
from uda.networks.backbones.omitted_weights import whole_state
from uda.storage.checkpoints import write_tensors
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:
    from uda.methods import Method


def keep_what_predicts(method: "Method", folder: RunFiles) -> None:
    """The head, and the backbone if it was trained. Only for a run that has its result."""
    backbone = method.backbone
    kept: dict[str, Any] = {
        "state_dict": method.state_dict(),
        "hyper_parameters": {**method.hparams},
    }
    method.on_save_checkpoint(kept)
    parts = ("head.",) if backbone.frozen else ("head.", "backbone.")
    kept["state_dict"] = {n: v for n, v in kept["state_dict"].items() if n.startswith(parts)}
    kept["hyper_parameters"]["backbone"] = backbone.spec  # With the paths to its weights.
    kept |= {"only_predicts": True, "fixed_checksum": backbone.fixed_checksum()}
    write_tensors(folder.last, kept)


def make_model(kept: dict[str, Any], backbone: Backbone, folder: RunFiles) -> None:
    """`backbone` has the weights that the run began with."""
    if backbone.frozen:
        kept["state_dict"] = backbone.portable(whole_state(kept, backbone, has_weights=True))
    arguments = kept["hyper_parameters"]
    arguments["backbone"] = without_paths(arguments["backbone"])
    del kept["fixed_checksum"]
    write_tensors(folder.model, kept)
