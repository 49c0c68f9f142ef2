"""Networks without their classifiers, from torchvision, timm, Hugging Face or an import path."""

import pkgutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file
from torch import nn

from uda.errors import UdaError, did_you_mean
from uda.networks.backbones import hugging_face
from uda.networks.backbones.weights import (
    PINNED,
    State,
    from_hub,
    from_torchvision,
    not_of_this_backbone,
    read_weights,
    require_all,
)

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
SIDE_CLASSIFIERS = "AuxLogits", "aux1", "aux2"
ALSO_ON_THE_HUB = {
    "resnet50.IMAGENET1K_V1": "timm/resnet50.tv_in1k",
    "resnet101.IMAGENET1K_V1": "timm/resnet101.tv_in1k",
}


class Built(NamedTuple):
    network: nn.Module
    mean: tuple[float, ...] = IMAGENET["mean"]
    std: tuple[float, ...] = IMAGENET["std"]
    config: dict[str, Any] | None = None


def build(
    library: str,
    name: str,
    download: bool,
    weights: Path | None = None,
    like: Mapping[str, Any] | None = None,
    size: int | None = None,
) -> Built:
    """`like` is the `config` of an earlier build, whose way of taking features this one keeps."""
    like = like or {}
    match library:
        case "huggingface":
            return Built(*hugging_face.built(name, download, weights, like.get("by_family", True)))
        case "torchvision":
            built = _torchvision(name, download, rescales=like.get("transform_input", True))
        case "timm":
            built = _timm(name, download, like.get("img_size", size))
        case "python":
            built = Built(import_subclass(name, nn.Module, "backbone.name")())
        case _:
            raise UdaError(
                f"backbone.library={library} is not torchvision, timm, huggingface or python."
            )
    if weights:  # Its classifier, if any, is passed over.
        try:
            state = read_weights(weights)
            state = _resized(state, built.network) if library == "timm" else state
            missing = built.network.load_state_dict(state, False).missing_keys
        except RuntimeError as error:
            raise not_of_this_backbone(weights, error) from error
        require_all(missing, weights)
    return built


def rebuild(origin: Mapping[str, Any]) -> nn.Module:
    """The architecture alone, with no download."""
    if origin["library"] == "huggingface":
        return hugging_face.rebuilt(origin["config"])
    return build(origin["library"], origin["name"], False, like=origin.get("config")).network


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


def _torchvision(name: str, download: bool, rescales: bool) -> Built:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    _require_known(architecture, models.list_models(models), "torchvision")
    weights = models.get_model_weights(architecture)
    _require_known(tag := tag or "IMAGENET1K_V1", weights.__members__, "torchvision")
    network = (
        _downloaded(architecture, weights[tag]) if download else models.get_model(architecture)
    )
    config = None
    if isinstance(network, models.Inception3 | models.GoogLeNet):
        # Torchvision sets this only with its own download, and training would return a tuple.
        network.transform_input, network.aux_logits = rescales, False
        for side in SIDE_CLASSIFIERS:
            setattr(network, side, None)
        network.register_load_state_dict_pre_hook(_without_side_classifiers)
        config = {"transform_input": rescales}
    last = [key for key, module in network.named_modules() if isinstance(module, nn.Linear)]
    if not last:
        raise UdaError(f"torchvision's {name} has no linear classifier to remove; use timm's.")
    network.set_submodule(last[-1], nn.Identity())
    transform = weights[tag].transforms()
    return Built(network, tuple(transform.mean), tuple(transform.std), config)


def _downloaded(architecture: str, weights: Any) -> nn.Module:
    """From torchvision's own site, or else from Hugging Face, if that has the same tensors."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from torchvision.models import get_model

    repository = ALSO_ON_THE_HUB.get(name := f"{architecture}.{weights.name}", "")
    file, revision = "model.safetensors", PINNED.get(repository)
    if not (repository and try_to_load_from_cache(repository, file, revision=revision)):
        with (
            suppress(UdaError) if repository else nullcontext(),
            from_torchvision(f"torchvision's {architecture} {weights.name}", weights.url),
        ):
            return get_model(architecture, weights=weights)

    def load() -> State:
        return load_file(hf_hub_download(repository, file, revision=revision))

    network = get_model(architecture)
    what = f"{name}, from torchvision and then from Hugging Face,"
    network.load_state_dict(from_hub(load, what, repository))
    return network


def _without_side_classifiers(_: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    for name in [n for n in state if n.removeprefix(prefix).startswith(SIDE_CLASSIFIERS)]:
        del state[name]


def _timm(name: str, download: bool, size: int | None) -> Built:
    """A transformer that is built for one size of image is built for `size`."""
    import timm

    if ":" not in name:
        known = timm.list_pretrained() if "." in name else timm.list_models()
        _require_known(name, known, "timm")
    repository = name.partition(":")[2] or getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    pinned = {"hf_hub_id": f"{repository}@{PINNED[repository]}"} if repository in PINNED else None

    own = None if ":" in name else timm.get_pretrained_cfg(name)
    is_other = size and own and own.fixed_input_size and own.input_size[-1] != size
    config = {"img_size": size} if is_other else {}

    def load() -> nn.Module:
        return timm.create_model(name, download, None, pinned, num_classes=0, **config)

    network = from_hub(load, f"timm's {name}", repository if download or ":" in name else None)
    settings = timm.data.resolve_model_data_config(network)
    return Built(network, tuple(settings["mean"]), tuple(settings["std"]), config or None)


def _resized(state: State, network: nn.Module) -> State:
    """With the positions interpolated, as the network's own module does for a download."""
    convert = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    return convert(state, network) if convert else state


def _require_known(name: str, known: Iterable[str], library: str) -> None:
    if name not in (names := list(known)):
        raise UdaError(f"backbone.name: {library} has no {name}.{did_you_mean(name, names)}")
