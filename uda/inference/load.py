"""From a checkpoint to a model: a backbone, a head and their preprocessing."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from uda.errors import UdaError
from uda.inference.model import Model
from uda.inference.predictor import Prediction, open_model
from uda.networks import head_layers
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.libraries import import_subclass
from uda.networks.backbones.trust import require_trust
from uda.networks.saved_model import SavedModel
from uda.storage.run_files import RunFiles


def load(
    checkpoint: str | Path,
    *,
    device: torch.device | str = "cpu",
    backbone: nn.Module | None = None,
    method: type | None = None,
    embedding: Literal["float32"] | None = None,
    trust: str | Collection[str] = (),
) -> Model:
    """The model in a checkpoint, or in a run's folder.

    `trust` names what it may import or download that uda does not ship. `backbone` is needed only
    for a module that cannot be imported by name, and `method` likewise for a class whose head could
    not be stored. It predicts in the embedding that it was trained on, where the machine has that
    and `embedding` does not ask for float32.
    """
    saved = SavedModel.read(checkpoint, trust)
    stored, path, spec = saved.stored, saved.path, saved.spec
    if run := RunFiles.of_model(path):
        run.warn_if_superseded()
    needed = [] if stored["head"] or method else [stored["method"]]
    saved.require_trust(*needed) if backbone is None else require_trust(needed, trust, path)
    try:
        if isinstance(backbone, Backbone):
            built = backbone
        else:
            built = Backbone.from_spec(spec) if backbone is None else Backbone(backbone, **spec)
        saved.fill(built, has_weights=backbone is not None)
        state = stored["state_dict"] = saved.state_without_backbone()
        head = _head(stored, built, method)
        if "graph" not in (stored["head"] or ()):  # A traced head comes with its weights.
            names = (name for name in state if name.startswith("head."))
            head.load_state_dict({name.removeprefix("head."): state[name] for name in names})
    except RuntimeError as error:
        written = "".join(f"\n  {name} {number}" for name, number in stored["versions"].items())
        raise UdaError(
            f"{path} does not fit its network: {' '.join(str(error).split())[:300]}\nTry the "
            f"libraries that it was written with, or later ones.{written}"
        ) from error
    built.embed_in(embedding or stored["embedding"])
    return Model(built, head, saved).to(device).eval()


def _head(stored: dict[str, Any], backbone: Backbone, method: type | None) -> nn.Module:
    """Only a head that could be neither described nor traced needs the class that trained it."""
    if stored["head"]:
        return head_layers.rebuild(stored["head"])
    cls = method or import_subclass(stored["method"], nn.Module, "the checkpoint")
    return cls(**stored["hyper_parameters"] | {"backbone": backbone}).head


def predict(
    checkpoint: str | Path, images: Any, top_k: int = 1, *, trust: str | Collection[str] = ()
) -> Iterator[Prediction]:
    """As `load(checkpoint, trust=trust).predict(images, top_k)`, also for an ONNX export."""
    return open_model(checkpoint, trust).predict(images, top_k)
