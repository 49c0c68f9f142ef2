"""What a method adds to a Lightning checkpoint, so that the file is complete in itself."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from lightning import LightningModule
from torch import Tensor, nn

from uda.data.batches.transforms import Preprocessing
from uda.data.images.decoding import Decoding
from uda.errors import UdaError
from uda.networks import Backbone, Head
from uda.networks.committee import Pair
from uda.networks.traced_head import trace
from uda.storage.checkpoints import FORMAT_VERSION

log = logging.getLogger(__name__)

LIBRARIES = "torch", "torchvision", "timm", "transformers"

BackboneLike = Backbone | nn.Module | Mapping[str, Any]


class Persistent(LightningModule):
    """Holds the backbone, class names and preprocessing. A mapping is a stored `Backbone.spec`."""

    head: Head

    def __init__(self, backbone: BackboneLike) -> None:
        super().__init__()
        self._awaits_weights = isinstance(backbone, Mapping)
        if isinstance(backbone, Mapping):
            backbone = Backbone.from_spec(backbone)
        self.backbone = backbone if isinstance(backbone, Backbone) else Backbone(backbone)
        self.classes: list[str] = []
        self.preprocessing, self.decoding = Preprocessing(), Decoding()
        self.stored_extras: dict[str, Any] = {}  # What a run works out after training.

    @classmethod
    def is_shipped(cls) -> bool:
        return cls.__module__.startswith("uda.methods.")

    def setup(self, stage: str) -> None:
        if data := getattr(self.trainer, "datamodule", None):
            self.classes, self.preprocessing = data.classes, data.preprocessing
            self.decoding = getattr(data, "decoding", self.decoding)

    def trained_state(self) -> dict[str, Tensor]:
        """The state dict, without the backbone's tensors that training leaves as they are."""
        fixed = {f"backbone.{name}" for name in self.backbone.fixed_tensors()}
        return {name: value for name, value in self.state_dict().items() if name not in fixed}

    def has_layers_of(self, other: nn.Module) -> bool:
        return repr(other) == repr(self.head)

    def take_head(self, other: nn.Module) -> bool:
        """Copy the weights of another head, if it has the same layers."""
        if same := self.has_layers_of(other):
            self.head.load_state_dict(other.state_dict())
        return same

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "optimizer_states" in checkpoint:
            checkpoint["state_dict"] = self.trained_state()
        elif not self.is_shipped():
            try:
                checkpoint["traced_head"] = trace(self.head, self.backbone.width)
            except Exception as error:  # Tracing fails in as many ways as code can be written.
                reason = str(error).strip().partition("\n")[0]
                log.warning(f"The model will need {type(self).__name__}'s code to load: {reason}")
        checkpoint["state_dict"] = self.backbone.portable(checkpoint["state_dict"])
        checkpoint["embedding"] = self.backbone.embedding
        checkpoint["versions"] = {name: version(name) for name in LIBRARIES}
        checkpoint["hyper_parameters"]["backbone"] = self.backbone.spec
        checkpoint["format_version"] = FORMAT_VERSION
        checkpoint["method"] = f"{type(self).__module__}.{type(self).__qualname__}"
        checkpoint.update(self.stored_extras)
        checkpoint["classes"] = self.classes
        checkpoint["preprocessing"] = asdict(self.preprocessing)
        checkpoint["decoding"] = self.decoding.stored()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.classes = checkpoint["classes"]
        self.preprocessing = Preprocessing(**checkpoint["preprocessing"])
        self.decoding = Decoding.from_checkpoint(checkpoint)
        state = checkpoint["state_dict"] = self.backbone.readable(checkpoint["state_dict"])
        is_to_resume = "optimizer_states" in checkpoint
        if is_to_resume and any(
            f"backbone.{n}" not in state for n in self.backbone.fixed_tensors()
        ):
            backbone = _pretrained(self.backbone) if self._awaits_weights else self.backbone
            if self._awaits_weights and (rank := self.backbone.adapter_rank):
                backbone.add_adapters(rank)
            fixed = {f"backbone.{name}" for name in self.backbone.fixed_tensors()} - state.keys()
            own = backbone.state_dict(prefix="backbone.")
            state.update({name: own[name] for name in fixed})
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


def _pretrained(backbone: Backbone) -> Backbone:
    if not backbone.pretrained or backbone.origin.get("is_tuned"):
        raise UdaError("This checkpoint omits its frozen backbone. Use model.ckpt.")
    if isinstance(backbone, Pair):
        first, second = map(_pretrained, backbone.members)
        return Pair(first, second, backbone.image_size)
    origin, size = backbone.origin, backbone.image_size
    return Backbone.create(
        origin["library"], origin["name"], weights=origin["weights"], frozen=True, image_size=size
    )
