"""A feature extractor from any library, together with what is needed to rebuild and feed it."""

import copy
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from uda.choices import Embedding
from uda.errors import UdaError
from uda.networks.backbones.adapters import add_adapters, merge_adapters
from uda.networks.backbones.engines import Engine, build_engine
from uda.networks.backbones.hugging_face import Pooled
from uda.networks.backbones.libraries import IMAGENET, build, rebuild
from uda.networks.backbones.streams import suits_streams
from uda.networks.backbones.weights import State


class _Engines(dict[Any, Engine]):
    """Built again when needed, and so no part of a copy."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Engines, ()


class Backbone(nn.Module):
    """Normalised images [b, 3, h, w] → features [b, width].

    `spec` is plain data, stored in checkpoints, from which `from_spec` rebuilds the architecture
    without a download. A frozen backbone stays in evaluation mode and takes no gradient.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        frozen: bool = False,
        pretrained: bool = True,
        image_size: int = 224,
        mean: tuple[float, ...] = IMAGENET["mean"],
        std: tuple[float, ...] = IMAGENET["std"],
        origin: Mapping[str, Any] | None = None,
        adapter_rank: int | None = None,
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.frozen, self.pretrained, self.image_size = frozen, pretrained, image_size
        self.mean, self.std = tuple(mean), tuple(std)
        self.origin = dict(origin or {"library": None, "name": type(network).__name__})
        self.embedding: Embedding = "float32"
        self._engines = _Engines()
        self.adapter_rank: int | None = None
        self.width = self._probe()
        if adapter_rank:
            self.add_adapters(adapter_rank)

    @classmethod
    def create(
        cls,
        library: str,
        name: str,
        *,
        pretrained: bool = True,
        weights: str | Path | None = None,
        frozen: bool = False,
        image_size: int = 224,
        setting: str = "backbone",
        like: Mapping[str, Any] | None = None,
    ) -> "Backbone":
        """`library` is `torchvision`, `timm`, `huggingface`, or `python` for an import path.

        `setting` names this backbone in messages. `like` is the spec with which a run began.
        """
        try:
            file = Path(os.path.abspath(weights)) if weights else None
            earlier = like and like["origin"]["config"]
            built = build(library, name, pretrained and not weights, file, earlier, image_size)
        except UdaError as error:
            raise UdaError(re.sub(r"backbone(?=\.(name|weights))", setting, str(error))) from error
        origin = {"library": library, "name": name, "config": built.config}
        return cls(
            built.network,
            frozen=frozen,
            pretrained=pretrained or bool(weights),
            image_size=image_size,
            mean=built.mean,
            std=built.std,
            origin=origin | {"weights": file and str(file)},
        )

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "Backbone":
        """The architecture alone, for a checkpoint to fill."""
        origin = spec["origin"]
        if origin["library"] is None:
            raise UdaError(
                f"This model was trained on your own {origin['name']}. Pass one when loading it: "
                f"uda.load(checkpoint, backbone={origin['name']}(...))."
            )
        if origin["library"] == "features":
            return GivenFeatures(origin["width"], origin.get("lift"))
        if origin["library"] == "committee":
            from uda.networks.committee import Committee  # It is a subclass of this one.

            members = list(map(Backbone.from_spec, origin["members"]))
            committee = Committee(members, origin["crops"], spec["image_size"])
            if spec["frozen"] != committee.frozen:
                committee.set_frozen(spec["frozen"])
            if rank := spec.get("adapter_rank"):
                committee.add_adapters(rank)
            return committee
        return cls(rebuild(origin), **spec)

    @property
    def spec(self) -> dict[str, Any]:
        names = "frozen", "pretrained", "image_size", "mean", "std", "origin"
        adapted = {"adapter_rank": self.adapter_rank} if self.adapter_rank else {}
        return {name: getattr(self, name) for name in names} | adapted

    @property
    def members(self) -> list["Backbone"]:
        """The networks whose features lie side by side in this one's."""
        return [self]

    @property
    def weight_count(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def in_memory(self) -> "Backbone":
        return self

    def stored_weights(self) -> dict[str, Tensor]:
        """Its state dict, in the form that its library keeps reading."""
        state = self.portable(self.state_dict(prefix="backbone."))
        return {name.removeprefix("backbone."): value.cpu() for name, value in state.items()}

    def fixed_checksum(self) -> int:
        """Of the `fixed_tensors`, however a library's release names, orders or fuses them."""
        state = self.state_dict()
        bits = (state[name].float().contiguous().view(torch.int32) for name in self.fixed_tensors())
        return sum(int(tensor.sum()) for tensor in bits) % 2**63

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images.contiguous(memory_format=torch.channels_last)).flatten(1)

    def embed_in(self, embedding: Embedding) -> None:
        """How `infer` computes. `forward`, and so training and exports, stay as they are."""
        for backbone in (self, *self.members):
            backbone.embedding = embedding

    def infer(self, images: Tensor) -> Tensor:
        """Float32 features of frozen weights, computed in this backbone's `embedding`."""
        if self.embedding == "float32" and not (self.frozen and suits_streams(self, images.device)):
            return self(images)
        if (key := (self.embedding, images.device, images.shape[1:])) not in self._engines:
            self._engines = _Engines({key: build_engine(self, self.embedding, images)})
        return self._engines[key](images)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._engines = _Engines()  # They hold copies of the old weights.
        super()._load_from_state_dict(*args, **kwargs)

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(mode and not self.frozen)

    def fixed_tensors(self) -> list[str]:
        """The names in the state dict that a checkpoint to resume from can do without."""
        weights = dict(self.named_parameters(remove_duplicate=False))
        learning = {name for name, weight in weights.items() if weight.requires_grad}
        if self.adapter_rank:  # Buffers still move, as batch norm's do.
            return [name for name in weights if name not in learning]
        return [name for name in self.state_dict() if name not in learning] if self.frozen else []

    def add_adapters(self, rank: int) -> None:
        """From here on, only low-rank adapters on the linear layers learn."""
        self.set_frozen(False)
        add_adapters(self.network, rank)
        self.adapter_rank = rank
        self._probe()

    def merge_adapters(self) -> None:
        """Fold any adapters into the weights, which leaves a fine-tuned backbone like any other."""
        if self.adapter_rank:
            merge_adapters(self.network)
            self.adapter_rank = None

    def portable(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A method's `state`, with this backbone in the form that its library keeps reading."""
        return self._converted(state, lambda network, _: network.portable_state())

    def readable(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A stored `state`, with this backbone's part under the names of the installed library."""
        return self._converted(state, Pooled.own_state)

    def _converted(
        self, state: Mapping[str, Tensor], convert: Callable[[Pooled, State], State]
    ) -> State:
        state = copy.copy(cast(State, state))  # A copy keeps the state dict's metadata.
        for path, network in self.named_modules(prefix="backbone"):
            if isinstance(network, Pooled) and not self.adapter_rank:
                names = [name for name in state if name.startswith(prefix := f"{path}.model.")]
                if own := {name.removeprefix(prefix): state.pop(name) for name in names}:
                    state.update({prefix + n: v for n, v in convert(network, own).items()})
        return state

    def set_frozen(self, frozen: bool) -> None:
        self.frozen, self._engines = frozen, _Engines()
        self.requires_grad_(not frozen)
        self._probe()

    def fingerprint(self) -> str:
        """A hash of the weights and of the architecture's name and size."""
        digest = hashlib.sha256(f"{self.origin['name']} {self.width}".encode())
        if self.origin["library"] in (None, "python"):
            digest.update(repr(self.network).encode())
        if getattr(self.network, "is_corrected", False) or getattr(
            self.network, "transform_input", False
        ):
            digest.update(b"corrected")  # The same weights can give other features.
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:24]

    def _probe(self) -> int:
        """Measure the width, and freeze what the features do not depend on, as DDP requires."""
        if self.frozen:
            self.requires_grad_(False)
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        device = next(self.parameters(), torch.empty(0)).device
        self.eval()
        try:
            with torch.enable_grad():
                features = self(torch.zeros(1, 3, self.image_size, self.image_size, device=device))
        except (RuntimeError, AssertionError, ValueError, TypeError, AttributeError) as error:
            raise UdaError(
                f"The backbone {self.origin['name']} cannot turn a {self.image_size}-pixel RGB "
                f"image into features ({error}). Check backbone.name and dataset.image_size."
            ) from error
        if features.shape[0] != 1:
            raise UdaError(f"The backbone {self.origin['name']} gives no single row for an image.")
        if trainable and features.requires_grad:
            gradients = torch.autograd.grad(features.sum(), trainable, allow_unused=True)
            for parameter, gradient in zip(trainable, gradients, strict=True):
                parameter.requires_grad_(gradient is not None)
        self.train()
        return features.shape[1]


class GivenFeatures(Backbone):
    """What stands for the backbone of a run on feature files. It has no weights.

    A row has `columns` values, and gains `lift`, if there is one, as its last.
    """

    def __init__(self, columns: int, lift: float | None = None) -> None:
        origin = {"library": "features", "name": "features", "width": columns}
        network = nn.ConstantPad1d((0, 1), lift) if lift else nn.Identity()
        super().__init__(network, frozen=True, origin=origin | {"lift": lift} if lift else origin)
        self.columns = columns

    @classmethod
    def in_place_of(cls, members: Sequence[Any]) -> "GivenFeatures":
        """What takes the rows of a feature file for a model with these members."""
        return members[0] if isinstance(members[0], cls) else cls(sum(m.width for m in members))

    def forward(self, images: Tensor) -> Tensor:
        raise UdaError(
            f"This model was trained on feature files, so it takes {self.columns:,} features a "
            "row and no images. Give it a feature file from the same backbone."
        )

    def _probe(self) -> int:
        return self.origin["width"] + ("lift" in self.origin)


def without_paths(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A `Backbone.spec` for a model that people pass on: it keeps only the last name of a path."""
    origin = dict(spec["origin"])
    if members := origin.get("members"):
        origin["members"] = list(map(without_paths, members))
        origin["name"] = "+".join(member["origin"]["name"] for member in origin["members"])
    elif os.path.isabs(origin["name"]):
        origin["name"] = Path(origin["name"]).name
    if origin.get("weights"):
        origin["weights"] = Path(origin["weights"]).name
    return {**spec, "origin": origin}
