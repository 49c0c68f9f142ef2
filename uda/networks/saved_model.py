"""A model as a checkpoint holds it: a backbone, a head and their preprocessing."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from uda.errors import UdaError
from uda.networks.backbones.backbone import Backbone, without_paths
from uda.networks.backbones.dormant import Frozen
from uda.networks.backbones.trust import foreign_names, require_trust
from uda.networks.backbones.weights import LIBRARIES, State
from uda.networks.committee import Committee
from uda.networks.head_layers import Layers
from uda.storage.checkpoints import read_checkpoint, write_tensors
from uda.storage.run_files import RunFiles
from uda.storage.upgrade import FORMAT_VERSION

# Of a checkpoint that is to be resumed, or that borrows its frozen weights.
NOT_OF_A_MODEL = (
    *("optimizer_states", "lr_schedulers", "callbacks", "identity"),
    *("fixed_checksum", "lenders", "seconds", "has_ended"),
)


class SavedModel:
    """`stored` is the checkpoint at `path`. `trust` names what it may import or download."""

    def __init__(
        self, stored: dict[str, Any], path: Path = Path(), trust: str | Collection[str] = ()
    ) -> None:
        self.stored, self.path, self.trust = stored, path, trust
        # Lightning looks for a module's arguments there.
        self.spec: dict[str, Any] = stored["hyper_parameters"]["backbone"]

    @classmethod
    def of(
        cls,
        backbone: Frozen,
        head: Layers | None,
        classes: Sequence[str],
        preprocessing: Mapping[str, Any],
        decoding: Mapping[str, Any],
        checkpoint: dict[str, Any],
    ) -> "SavedModel":
        """`checkpoint` has a `state_dict` and `hyper_parameters`, and gains the rest in place."""
        spec = backbone.spec if "fixed_checksum" in checkpoint else without_paths(backbone.spec)
        checkpoint["hyper_parameters"]["backbone"] = spec
        checkpoint |= {
            "format_version": FORMAT_VERSION,
            "versions": {name: version(name) for name in LIBRARIES},
            "head": head,
            "classes": list(classes),
            "preprocessing": dict(preprocessing),
            "decoding": dict(decoding),
            "embedding": backbone.embedding,
        }
        return cls(checkpoint)

    @classmethod
    def read(cls, place: str | Path, trust: str | Collection[str] = ()) -> "SavedModel":
        """From a checkpoint, or from a run's folder."""
        stored = read_checkpoint(file := RunFiles.model_at(Path(place).expanduser()))
        if "hyper_parameters" not in stored:
            raise UdaError(f"{file} holds no model. A run keeps its own in checkpoints/model.ckpt.")
        return cls(stored, file, trust)

    def write(self, path: Path, backbone: Frozen, lenders: Iterable[Path] | None = None) -> None:
        """With the weights of `backbone`, so that the file stands alone.

        Given `lenders`, which are models that may have them, it keeps only what predicts, and
        leaves out frozen weights that a library has too.
        """
        stored = {key: own for key, own in self.stored.items() if key not in NOT_OF_A_MODEL}
        spec, state = without_paths(backbone.spec), self.state_without_backbone()
        if lenders is not None:
            state = {name: own for name, own in state.items() if name.startswith("head.")}
            files = (os.path.relpath(os.path.realpath(f), path.resolve().parent) for f in lenders)
            stored |= {"only_predicts": True, "fixed_checksum": backbone.fixed_checksum()}
            spec, stored["lenders"] = backbone.spec, list(files)
        if lenders is None or not (spec["frozen"] and _is_in_a_library(spec)):
            state = {f"backbone.{n}": own for n, own in backbone.stored_weights().items()} | state
        arguments = stored["hyper_parameters"] | {"backbone": spec}
        write_tensors(path, stored | {"state_dict": state, "hyper_parameters": arguments})

    @property
    def borrows(self) -> bool:
        """Whether it may have left out weights that training does not change."""
        return bool(self.stored.keys() & NOT_OF_A_MODEL)

    @property
    def lenders(self) -> list[Path]:
        return [self.path.resolve().parent / file for file in self.stored.get("lenders", ())]

    def state_without_backbone(self) -> State:
        state = self.stored["state_dict"]
        return {name: own for name, own in state.items() if not name.startswith("backbone.")}

    def require_trust(self, *further: str) -> None:
        require_trust([*foreign_names(self.spec), *further], self.trust, self.path)

    def state_for(self, backbone: Backbone, has_weights: bool) -> State:
        """Its state dict, with the weights that it omits because training leaves them alone.

        Unless `backbone` already `has_weights`, they come from a lender or else their library.
        """
        state, checksum = backbone.readable(self.stored["state_dict"]), self._checksum
        omitted = [name for name in backbone.fixed_tensors() if f"backbone.{name}" not in state]
        if not (omitted and self.borrows):
            return state
        source = backbone if has_weights or self._borrow(backbone) else self._fetched(backbone)
        if backbone.adapter_rank and source is not backbone:
            source.add_adapters(backbone.adapter_rank)
        if checksum and checksum != source.fixed_checksum():
            raise UdaError(
                f"The weights of {backbone.origin['name']} are not those that this run began with. "
                f"Restore {' or '.join(self._places_of_weights) or 'them'} to go on, or start "
                "afresh in another run_dir."
            )
        own = source.state_dict()
        return state | {f"backbone.{name}": own[name] for name in omitted}

    def fill(self, backbone: Backbone, has_weights: bool = False) -> None:
        state = self.state_for(backbone, has_weights)
        names = (name for name in state if name.startswith("backbone."))
        backbone.load_state_dict({name.removeprefix("backbone."): state[name] for name in names})

    @property
    def _checksum(self) -> int | None:
        return self.stored.get("fixed_checksum")

    @property
    def _places_of_weights(self) -> list[str]:
        origins = (own["origin"] for own in self.spec["origin"].get("members") or [self.spec])
        files = (origin["weights"] for origin in origins if origin.get("weights"))
        return [*map(os.path.normpath, self.lenders), *files]

    def _borrow(self, backbone: Backbone) -> bool:
        for file in self.lenders:
            with suppress(UdaError, RuntimeError):  # It is gone, or is now another model.
                if not (lender := SavedModel.read(file)).borrows:
                    lender.fill(backbone)
                    if backbone.fixed_checksum() == self._checksum:
                        return True
        return False

    def _fetched(self, backbone: Backbone) -> Backbone:
        origin, size = backbone.origin, backbone.image_size
        if not backbone.pretrained or origin.get("is_tuned"):
            raise UdaError("This checkpoint omits its frozen backbone. Use model.ckpt.")
        if len(backbone.members) > 1:
            return Committee(list(map(self._fetched, backbone.members)), origin["crops"], size)
        file = origin["weights"] if os.path.isfile(origin["weights"] or "") else None
        fetched = foreign_names({"origin": origin | {"weights": file}}, needs_weights=True)
        require_trust(list(fetched), self.trust, self.path)
        how: dict[str, Any] = {"frozen": True, "image_size": size, "like": backbone.spec}
        try:
            return Backbone.create(origin["library"], origin["name"], weights=file, **how)
        except UdaError as error:
            if not (places := " or ".join(self._places_of_weights)):
                raise
            raise UdaError(f"{self.path} borrows its backbone. Restore {places}.") from error


def _is_in_a_library(spec: Mapping[str, Any]) -> bool:
    if not spec["pretrained"] or (origin := spec["origin"]).get("is_tuned"):
        return False
    if members := origin.get("members"):
        return all(map(_is_in_a_library, members))
    return origin["library"] in ("torchvision", "timm", "huggingface")
