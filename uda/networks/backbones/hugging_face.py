"""Vision models of `transformers`: their features, and weights that outlast a release of it."""

import inspect
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from uda.networks.backbones.weights import (
    PINNED,
    State,
    from_hub,
    hub_offline,
    not_of_this_backbone,
    read_weights,
    require_all,
)
from uda.storage.upgrade import EARLIER_TENSOR_NAMES

Colour = tuple[float, ...]

# The shipped backbones' architectures, so that a file of weights is all that they need offline.
SHIPPED: dict[str, tuple[dict[str, Any], Colour, Colour]] = {
    "facebook/dinov2-small": (
        {"model_type": "dinov2", "hidden_size": 384, "num_attention_heads": 6}
        | {"image_size": 518, "patch_size": 14},
        (0.485, 0.456, 0.406),
        (0.229, 0.224, 0.225),
    ),
    "google/siglip-base-patch16-224": (
        {"model_type": "siglip_vision_model"},
        (0.5, 0.5, 0.5),
        (0.5, 0.5, 0.5),
    ),
}
SHIPPED["google/siglip2-base-patch16-224"] = SHIPPED["google/siglip-base-patch16-224"]
CONFIG_FILES = "config.json", "preprocessor_config.json"
TEXT_FILES = "config.json", "tokenizer_config.json", "tokenizer.json", "spiece.model"
# Keys of a config that name a path on its writer's machine, or code to fetch.
NOT_STORED = re.compile("_name_or_path|implementation|auto_map|custom_pipelines|quantization")


class Pooled(nn.Module):
    """Images → a model's pooled output, or else its class token, or else its mean over positions.

    Without `by_family`, the first row stands in for a pooled output.
    """

    def __init__(self, model: Any, pooler: bool, by_family: bool) -> None:
        super().__init__()
        self.model, self.by_family = getattr(model, "vision_model", model).float(), by_family
        if not pooler:
            self.model.pooler = None
        self._has_class_token = any(
            re.search("cls_token|class_embedding", name) for name, _ in model.named_parameters()
        )
        arguments = inspect.signature(self.model.forward).parameters
        self._shuffles = by_family and "noise" in arguments
        self._resizes = "interpolate_pos_encoding" in arguments
        self.is_corrected = False  # Whether `by_family` changes the features; known after a pass.

    def forward(self, images: Tensor) -> Tensor:
        extra: dict[str, Any] = {}
        if self._shuffles:  # A masked autoencoder orders its patches by this.
            patches = images[0, 0].numel() // self.model.config.patch_size**2
            extra["noise"] = torch.arange(patches).to(images).expand(images.shape[0], -1)
        if self._resizes and images.shape[-1] != self.model.config.image_size:
            extra["interpolate_pos_encoding"] = True
        output = self.model(pixel_values=images, **extra)
        pooled, hidden = getattr(output, "pooler_output", None), output.last_hidden_state
        if not self.by_family:
            return hidden[:, 0] if pooled is None else pooled
        if pooled is not None and (pooled.ndim == 2 or pooled[0, 0].numel() == 1):
            return pooled
        is_token = hidden.ndim == 3 and self._has_class_token
        self.is_corrected = self._shuffles or not is_token
        if hidden.ndim == 3:
            return hidden[:, 0] if is_token else hidden.mean(dim=1)
        if self._has_class_token or hidden.ndim != 4 or hidden.shape[2] != hidden.shape[3]:
            raise ValueError(
                f"its output of shape {list(hidden.shape[1:])} has no pooling that uda knows; try "
                "timm's version of it"
            )
        return hidden.mean(dim=(2, 3))

    def portable_state(self) -> State:
        """As `save_pretrained` writes it, which later releases promise to read."""
        if not hasattr(self.model, "save_pretrained"):
            return self.model.state_dict()
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder)
            files = Path(folder).glob("*.safetensors")
            return {name: v.clone() for file in files for name, v in load_file(file).items()}

    def own_state(self, state: State) -> State:
        """The tensors of `state` that this model has, under this release's names."""
        own = self.model.state_dict().keys()
        if own <= state.keys():
            return {name: state[name] for name in own}
        if any(name.startswith("vision_model.") for name in state):
            tower = (name for name in state if name.startswith("vision_model."))
            return self.own_state({name.partition(".")[2]: state[name] for name in tower})
        earlier = {_earlier_name(name, own): value for name, value in state.items()}
        if own <= earlier.keys() or not hasattr(self.model, "from_pretrained"):
            return {name: earlier[name] for name in own if name in earlier}
        model, report = type(self.model).from_pretrained(
            None, config=self.model.config, state_dict=state, output_loading_info=True
        )
        read = model.state_dict()
        return {name: read[name] for name in own if name not in report["missing_keys"]}


def rebuilt(config: dict[str, Any]) -> Pooled:
    """From the `config` that `built` returned, with no network."""
    library = _library()
    with hub_offline():
        settings = library.AutoConfig.for_model(**_without_paths_or_code(config["model"]))
        model = library.AutoModel.from_config(_vision_part(settings), trust_remote_code=False)
    return Pooled(model, config["pooler"], config["by_family"])


def built(
    name: str, download: bool, weights: Path | None, by_family: bool
) -> tuple[Pooled, Colour, Colour, dict[str, Any]]:
    """The network, its mean and deviation, and plain data from which it can be `rebuilt`."""
    library = _library()

    def load() -> tuple[Any, Colour, Colour, list[str]]:
        settings, mean, std = _settings(name, weights)
        if by_family and hasattr(settings, "mask_ratio"):
            settings.mask_ratio = 0.0
        settings = _vision_part(settings)
        if not download:
            return library.AutoModel.from_config(settings, trust_remote_code=False), mean, std, []
        model, report = library.AutoModel.from_pretrained(
            name, config=settings, output_loading_info=True, **_source(name)
        )
        return model, mean, std, report["missing_keys"]

    beside = "" if name in SHIPPED else f", with {' and '.join(CONFIG_FILES)} beside it,"
    model, mean, std, untrained = from_hub(load, f"Hugging Face's {name}", name, beside)
    stored = _without_paths_or_code(json.loads(model.config.to_json_string(use_diff=False)))
    if weights:
        whole, state = Pooled(model, True, by_family), read_weights(weights)
        try:
            untrained = whole.model.load_state_dict(whole.own_state(state), False).missing_keys
        except RuntimeError as error:
            raise not_of_this_backbone(weights, error) from error
        require_all([key for key in untrained if "pooler" not in key], weights)
    # A ViT saved as a classifier has no pooler, and would be given a random one.
    pooler = not any("pooler" in key for key in untrained)
    config = {"model": stored, "pooler": pooler, "by_family": by_family}
    return Pooled(model, pooler, by_family), mean, std, config


def text_tower(name: str, weights: Path | None) -> tuple[Any, Any]:
    """The tokenizer and the text model of a SigLIP, from its file of `weights` if that has one."""
    library, state = _library(), read_weights(weights) if weights else {}
    is_beside = weights and all(weights.with_name(file).is_file() for file in TEXT_FILES)
    place = str(weights.parent) if weights and is_beside else name

    def load() -> tuple[Any, Any]:
        tokenizer = library.AutoTokenizer.from_pretrained(place, **_source(place))
        if not any(key.startswith("text_model.") for key in state):
            return tokenizer, library.SiglipTextModel.from_pretrained(name, **_source(name)).eval()
        config = library.AutoConfig.from_pretrained(place, **_source(place)).text_config
        tower = library.SiglipTextModel.from_pretrained(None, config=config, state_dict=state)
        return tokenizer, tower.eval()

    beside = f", with {', '.join(TEXT_FILES)} beside it,"
    return from_hub(load, f"the text tower of {name}", name, beside)


def _settings(name: str, weights: Path | None) -> tuple[Any, Colour, Colour]:
    library = _library()
    if weights and name in SHIPPED:
        settings, mean, std = SHIPPED[name]
        return library.AutoConfig.for_model(**settings), mean, std
    if weights and all(weights.with_name(file).is_file() for file in CONFIG_FILES):
        name = str(weights.parent)
    processor = library.AutoImageProcessor.from_pretrained(name, **_source(name))
    mean, std = tuple(processor.image_mean), tuple(processor.image_std)
    return library.AutoConfig.from_pretrained(name, **_source(name)), mean, std


def _source(name: str) -> dict[str, Any]:
    return {"revision": PINNED.get(name, "main"), "trust_remote_code": False}


def _vision_part(settings: Any) -> Any:
    """The text tower of these families is most of their weights."""
    return settings.vision_config if settings.model_type in ("siglip", "clip") else settings


def _without_paths_or_code(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    kept = (key for key in config if not NOT_STORED.search(str(key)))
    return {key: _without_paths_or_code(config[key]) for key in kept}


def _earlier_name(name: str, own: Any) -> str:
    for later, earlier in EARLIER_TENSOR_NAMES:
        name = name if name in own else re.sub(later, earlier, name)
    return name


def _library() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
