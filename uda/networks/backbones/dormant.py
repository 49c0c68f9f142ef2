"""A pinned backbone that is loaded only if an image has to pass through it.

A run whose features are all cached needs only its description, which the cache keeps, and its
weights' file, from which the saved model is written.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from uda.choices import Embedding, MemberCrop
from uda.errors import UdaError
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.weights import LIBRARIES, PINNED
from uda.networks.committee import committee_spec
from uda.storage.atomic import write_atomically
from uda.storage.run_files import read_json

TOWER = "vision_model."


class Dormant:
    """`create` builds the frozen backbone of this `repository`, for images of `size`."""

    def __init__(
        self, repository: str, size: int, create: Callable[[], Backbone], cache: Path
    ) -> None:
        key = " ".join([repository, PINNED[repository], str(size), *map(version, LIBRARIES)])
        self._file = (
            cache / "backbones" / f"v2-{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
        )
        self._create = create
        self._backbone: Backbone | None = None
        self.embedding: Embedding = "float32"
        try:
            self._record = read_json(self._file)
        except UdaError:
            self._backbone = create()
            self._record = _described(self._backbone, repository)
            with suppress(UdaError):  # It only saves time, so a read-only cache will do.
                write_atomically(self._file, json.dumps(self._record))
        self.width: int = self._record["width"]

    @property
    def spec(self) -> dict[str, Any]:
        spec = self._record["spec"]
        return spec | {"mean": tuple(spec["mean"]), "std": tuple(spec["std"])}

    @property
    def weight_count(self) -> int:
        return self._record["weight_count"]

    @property
    def members(self) -> list["Dormant"]:
        return [self]

    def fixed_checksum(self) -> int:
        return self._record["checksum"]

    def fingerprint(self) -> str:
        return self._record["fingerprint"]

    def embed_in(self, embedding: Embedding) -> None:
        self.embedding = embedding

    def stored_weights(self) -> Mapping[str, Tensor]:
        """The hub's own file has them under the names that transformers keeps reading."""
        if file := self._record["file"]:
            with suppress(OSError, SafetensorError), safe_open(file, "pt") as tensors:
                names = list(tensors.keys())
                own = [name for name in names if name.startswith(TOWER)] or names
                return {f"network.model.{name}": tensors.get_tensor(name) for name in own}
        return self.in_memory().stored_weights()

    def in_memory(self) -> Backbone:
        if self._backbone is None:
            self._backbone = self._create()
            if self._backbone.fingerprint() != self.fingerprint():
                self._file.unlink(missing_ok=True)
                raise UdaError(
                    f"The weights of {self.spec['origin']['name']} have changed in Hugging Face's "
                    "cache. Remove them with `hf cache rm`, and run the command again."
                )
        self._backbone.embed_in(self.embedding)
        return self._backbone


class DormantCommittee:
    """What a `Committee` of these members would store."""

    def __init__(
        self, members: Sequence[Backbone | Dormant], crops: Sequence[MemberCrop], image_size: int
    ) -> None:
        self.members = members
        self.spec = committee_spec([member.spec for member in members], crops, image_size)
        self.embedding: Embedding = "float32"

    def embed_in(self, embedding: Embedding) -> None:
        self.embedding = embedding
        for member in self.members:
            member.embed_in(embedding)

    def fixed_checksum(self) -> int:
        return sum(member.fixed_checksum() for member in self.members) % 2**63

    def stored_weights(self) -> Mapping[str, Tensor]:
        return {
            f"network.{number}.{name}": weight
            for number, member in enumerate(self.members)
            for name, weight in member.stored_weights().items()
        }


Frozen = Backbone | Dormant | DormantCommittee


def _described(backbone: Backbone, repository: str) -> dict[str, Any]:
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(repository, "model.safetensors", revision=PINNED[repository])
    is_portable = backbone.origin["library"] == "huggingface" and isinstance(file, str)
    return {
        "spec": backbone.spec,
        "width": backbone.width,
        "weight_count": backbone.weight_count,
        "fingerprint": backbone.fingerprint(),
        "checksum": backbone.fixed_checksum(),
        "file": file if is_portable else None,
    }
