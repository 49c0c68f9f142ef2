"""What a method adds to a Lightning checkpoint, so that the file is complete in itself."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from uda.data.batches.transforms import Preprocessing
from uda.data.images.decoding import Decoding
from uda.errors import UdaError
from uda.messages import log
from uda.networks import Backbone, Head, head_layers
from uda.networks.backbones.backbone import GivenFeatures
from uda.networks.saved_model import SavedModel
from uda.networks.traced_head import trace

BackboneLike = Backbone | nn.Module | Mapping[str, Any] | int


class Persistent(LightningModule):
    """Holds the backbone, class names and preprocessing.

    As the backbone, a mapping is a stored `Backbone.spec`, and a number the width of feature files.
    """

    head: Head
    # The beginnings of the names in its state that a finished model leaves out.
    training_only: tuple[str, ...] = ()

    def __init__(self, backbone: BackboneLike) -> None:
        super().__init__()
        self._awaits_weights = isinstance(backbone, Mapping)
        if isinstance(backbone, Mapping):
            backbone = Backbone.from_spec(backbone)
        if isinstance(backbone, int):
            backbone = GivenFeatures(backbone)
        self.backbone = backbone if isinstance(backbone, Backbone) else Backbone(backbone)
        self.classes: list[str] = []
        self.preprocessing, self.decoding = Preprocessing(), Decoding()

    @classmethod
    def is_shipped(cls) -> bool:
        return cls.__module__.startswith("uda.methods.")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        *,
        strict: bool | None = None,
        weights_only: bool | None = True,
        trust: str | Collection[str] = (),
        **arguments: Any,
    ) -> Any:
        """As Lightning's, which would import any function that the file names to build the class.

        Only weights are ever read. `trust` names what the backbone may import or download.
        """
        stored = (saved := SavedModel.read(checkpoint_path, trust)).stored
        if "backbone" not in arguments:
            saved.require_trust()
        stored["hyper_parameters"].pop("_instantiator", None)
        method = cls(**stored["hyper_parameters"] | arguments)
        stored["state_dict"] = saved.state_for(method.backbone, not method._awaits_weights)
        if stored.get("is_fitted"):  # The recipe's head is one linear layer, and is all there is.
            method.head = head_layers.rebuild(stored["head"])  # type: ignore[assignment]
        is_whole = strict is not False and not {"is_fitted", "only_predicts"} & stored.keys()
        method.on_load_checkpoint(stored)
        method.load_state_dict(stored["state_dict"], is_whole)
        return method.to(map_location) if isinstance(map_location, str | torch.device) else method

    def setup(self, stage: str) -> None:
        if stage == "fit" and (data := getattr(self.trainer, "datamodule", None)):
            self.classes, self.preprocessing = data.classes, data.preprocessing
            self.decoding = getattr(data, "decoding", self.decoding)

    def trained_state(self) -> dict[str, Tensor]:
        """The state dict, without the backbone's tensors that training leaves as they are."""
        fixed = {f"backbone.{name}" for name in self.backbone.fixed_tensors()}
        return {name: value for name, value in self.state_dict().items() if name not in fixed}

    def take_head(self, other: nn.Module) -> bool:
        """Copy the weights of another head, if it has the same layers."""
        if same := repr(other) == repr(self.head):
            self.head.load_state_dict(other.state_dict())
        return same

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        head = head_layers.describe(self.head)
        if "optimizer_states" in checkpoint:
            checkpoint["state_dict"] = self.trained_state()
            checkpoint["fixed_checksum"] = self._fixed_checksum
        else:
            head = head or self._traced_head()
            for name in self._training_state():
                del checkpoint["state_dict"][name]
        checkpoint["state_dict"] = self.backbone.portable(checkpoint["state_dict"])
        checkpoint["method"] = f"{type(self).__module__}.{type(self).__qualname__}"
        reading = asdict(self.preprocessing), self.decoding.stored()
        SavedModel.of(self.backbone, head, self.classes, *reading, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.classes = checkpoint["classes"]
        self.preprocessing = Preprocessing(**checkpoint["preprocessing"])
        self.decoding = Decoding(**checkpoint["decoding"])
        state = SavedModel(checkpoint).state_for(self.backbone, not self._awaits_weights)
        checkpoint["state_dict"] = state = self._training_state() | state
        # Per-image state starts empty, since only the data knows its length.
        for name, buffer in self.named_buffers():
            if buffer.numel() == 0 and name in state:
                buffer.resize_(state[name].shape)

    def check_optimizers(self) -> None:
        """An optimiser's state goes by position, and a library may reorder a network's weights."""
        for optimizer in self.trainer.optimizers:
            for weight, state in optimizer.state.items():
                kept = (state.get(name) for name in ("momentum_buffer", "exp_avg"))
                if any(value is not None and value.shape != weight.shape for value in kept):
                    raise UdaError(
                        "This run began with a release of transformers or timm that orders the "
                        "backbone's weights differently. Install that release to finish it."
                    )

    def _training_state(self) -> dict[str, Tensor]:
        return {k: own for k, own in self.state_dict().items() if k.startswith(self.training_only)}

    @cached_property
    def _fixed_checksum(self) -> int:
        return self.backbone.fixed_checksum()

    def _traced_head(self) -> head_layers.Layers | None:
        try:
            return {"layer": "Traced", "graph": trace(self.head, self.backbone.width)}
        except Exception as error:  # Tracing fails in as many ways as code can be written.
            reason = str(error).strip().partition("\n")[0]
            log.warning(f"The model will need {type(self).__name__}'s code to load: {reason}")
            return None
