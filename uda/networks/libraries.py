"""Networks without their classifiers, from torchvision, timm, Hugging Face or an import path."""

import difflib
import json
import pkgutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uda.errors import UdaError

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
LOCAL_COPY = (
    "Give a local copy with backbone.weights=FILE, or choose other weights, such as "
    "backbone=resnet50_a1, whose accuracies are not the papers'."
)


class Built(NamedTuple):
    network: nn.Module
    mean: tuple[float, ...] = IMAGENET["mean"]
    std: tuple[float, ...] = IMAGENET["std"]
    config: dict[str, Any] | None = None


def build(library: str, name: str, download: bool, config: dict[str, Any] | None = None) -> Built:
    """`config` is what an earlier call returned; with it, Hugging Face needs no network."""
    match library:
        case "torchvision":
            return _torchvision(name, download)
        case "timm":
            return _timm(name, download)
        case "huggingface":
            return _huggingface(name, download, config)
        case "python":
            return Built(import_subclass(name, nn.Module, "backbone.name")())
    raise UdaError(f"backbone.library={library} is not torchvision, timm, huggingface or python.")


def import_subclass(path: str, base: type, setting: str) -> Any:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UdaError(
            f"Cannot import {path}, named by {setting} ({error}). Install its package or put its "
            "folder on PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UdaError(f"{setting} must name a subclass of {base.__name__}; {path} is not one.")
    return found


def load_weights(network: nn.Module, path: Path) -> None:
    """Load a state dict in the library's own format. Its classifier, if any, is passed over."""
    from safetensors.torch import load_file

    try:
        state = (
            load_file(path)
            if path.suffix == ".safetensors"
            else torch.load(path, map_location="cpu", weights_only=True)
        )
        target = network.model if isinstance(network, _Pooled) else network
        missing = target.load_state_dict(state, strict=False).missing_keys
    except Exception as error:
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UdaError(
            f"backbone.weights: {path} is not a state dict of this backbone ({reason})."
        ) from error
    if missing:
        raise UdaError(
            f"backbone.weights: {path} lacks {len(missing)} of this backbone's tensors, such as "
            f"{missing[0]}. Choose the backbone that the file was saved from."
        )


def _torchvision(name: str, download: bool) -> Built:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    _require_known(architecture, models.list_models(models), "torchvision")
    weights = models.get_model_weights(architecture)
    _require_known(tag := tag or "IMAGENET1K_V1", weights.__members__, "torchvision")
    with _fetching(f"torchvision's {architecture} {tag}"):
        network = models.get_model(architecture, weights=weights[tag] if download else None)
    last = [key for key, module in network.named_modules() if isinstance(module, nn.Linear)]
    if not last:
        raise UdaError(f"torchvision's {name} has no linear classifier to remove; use timm's.")
    network.set_submodule(last[-1], nn.Identity())
    transform = weights[tag].transforms()
    return Built(network, tuple(transform.mean), tuple(transform.std))


def _timm(name: str, download: bool) -> Built:
    import timm

    if ":" not in name:
        known = timm.list_pretrained() if "." in name else timm.list_models()
        _require_known(name, known, "timm")
    with _fetching(f"timm's {name}"):
        network = timm.create_model(name, pretrained=download, num_classes=0)
    settings = timm.data.resolve_model_data_config(network)
    return Built(network, tuple(settings["mean"]), tuple(settings["std"]))


def _huggingface(name: str, download: bool, config: dict[str, Any] | None) -> Built:
    import transformers
    from transformers import AutoConfig, AutoImageProcessor, AutoModel

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if config:
        model = AutoModel.from_config(AutoConfig.for_model(**config["model"]))
        return Built(_Pooled(model.float(), config["pooler"]), config=config)
    advice = (
        f"Run `hf download {name} --local-dir DIR` on a machine with a network, copy DIR here, "
        "and add backbone.name=DIR."
    )
    with _fetching(f"Hugging Face's {name}", advice):
        processor = AutoImageProcessor.from_pretrained(name)
        if download:
            model, report = AutoModel.from_pretrained(name, output_loading_info=True)
            untrained = report["missing_keys"]
        else:
            model, untrained = AutoModel.from_config(AutoConfig.from_pretrained(name)), []
    # A ViT saved as a classifier has no pooler, and would be given a random one.
    pooler = not any("pooler" in key for key in untrained)
    config = {"model": json.loads(model.config.to_json_string(use_diff=False)), "pooler": pooler}
    mean, std = tuple(processor.image_mean), tuple(processor.image_std)
    return Built(_Pooled(model.float(), pooler), mean, std, config)


class _Pooled(nn.Module):
    """A transformers model's pooled output, or its class token where it has no trained pooler."""

    def __init__(self, model: Any, pooler: bool) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        if not pooler:
            self.model.pooler = None

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        pooled = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled


def _require_known(name: str, known: Iterable[str], library: str) -> None:
    if name not in (names := list(known)):
        nearest = ", ".join(difflib.get_close_matches(name, names, n=5, cutoff=0))
        raise UdaError(f"backbone.name: {library} has no {name}. The nearest are {nearest}.")


@contextmanager
def _fetching(what: str, advice: str = LOCAL_COPY) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each hub client has failures of its own.
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UdaError(f"Cannot get the weights of {what} ({reason}). {advice}") from error
