"""Getting pretrained weights: from a download that may fail, or from a local file."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor

from uda.errors import UdaError

State = dict[str, Tensor]
T = TypeVar("T")
LIBRARIES = "torch", "torchvision", "timm", "transformers"
HOLDERS = "state_dict", "model_state_dict", "model"
WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # Of DataParallel, DDP and torch.compile.

# The revisions on Hugging Face with which the shipped backbones were measured.
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k": "063c6c38a5d8510b2e57df480445e94b231dad2c",
}


def read_weights(path: Path) -> State:
    """A safetensors file, or a state dict that torch saved, perhaps inside a checkpoint."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # The hub's cache keeps no extensions.
        state: Any = (
            load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        )
        state = next((state[key] for key in HOLDERS if isinstance(state.get(key), dict)), state)
        return {WRAPPERS.sub("", name): tensor for name, tensor in state.items()}
    except Exception as error:
        raise not_of_this_backbone(path, error) from error


def not_of_this_backbone(path: Path, error: Exception) -> UdaError:
    return UdaError(
        f"backbone.weights: {path} is not a state dict of this backbone ({first_line(error)})."
    )


def require_all(missing: list[str], path: Path) -> None:
    if missing:
        raise UdaError(
            f"backbone.weights: {path} lacks {len(missing)} of this backbone's tensors, such as "
            f"{missing[0]}. Choose the backbone that the file was saved from."
        )


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


@contextmanager
def from_torchvision(what: str, url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Sockets, hashes and archives each fail in their own way.
        # Torch keeps a download that broke off under the file's own name, and would read it again.
        with suppress(OSError):
            Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2]).unlink()
        raise _failed(what, error, url) from error


def from_hub(load: Callable[[], T], what: str, repository: str | None, beside: str = "") -> T:
    """`load` from the local cache, or else from the hub. `beside` names what else a copy needs."""
    with suppress(Exception), hub_offline():
        return load()
    try:
        return load()
    except UdaError:
        raise
    except Exception as error:
        if not repository or Path(repository).is_dir():
            raise UdaError(f"Cannot load {what} ({first_line(error)}).") from error
        revision = PINNED.get(repository, "main")
        url = f"https://huggingface.co/{repository}/resolve/{revision}/model.safetensors"
        advice = f" If a cached file is damaged, remove it with `hf cache rm model/{repository}`."
        raise _failed(what, error, url + beside, advice) from error


@contextmanager
def hub_offline() -> Iterator[None]:
    """Timm and transformers both ask this library whether they may use the network."""
    from huggingface_hub import constants

    earlier, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = earlier


def _failed(what: str, error: Exception, url: str, advice: str = "") -> UdaError:
    return UdaError(
        f"The download of {what} failed ({first_line(error)}). You can try again. With no "
        f"network, copy {url} here, and add backbone.weights=FILE.{advice}"
    )
