"""Getting pretrained weights: from a download that may fail, or from a local file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from uda.errors import UdaError

State = dict[str, Tensor]


def read_weights(path: Path) -> State:
    """A safetensors file, or a state dict that torch saved."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # The hub's cache keeps no extensions.
        return dict(
            load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        )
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
        for file in Path(torch.hub.get_dir(), "checkpoints").glob(url.rpartition("/")[2] + "*"):
            with suppress(OSError):
                file.unlink()
        raise _failed(what, error, url) from error


@contextmanager
def from_hub(what: str, repository: str | None, beside: str = "") -> Iterator[None]:
    """`beside` names further files that a local copy needs."""
    try:
        yield
    except UdaError:
        raise
    except Exception as error:
        if not repository or Path(repository).is_dir():
            raise UdaError(f"Cannot load {what} ({first_line(error)}).") from error
        _discard_partial_files(repository)
        url = f"https://huggingface.co/{repository}/resolve/main/model.safetensors"
        raise _failed(what, error, url + beside) from error


def _failed(what: str, error: Exception, url: str) -> UdaError:
    return UdaError(
        f"The download of {what} failed ({first_line(error)}). Nothing partial is kept, so you "
        f"can try again. With no network, copy {url} here, and add backbone.weights=FILE."
    )


def _discard_partial_files(repository: str) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    cut_short = [file for file in folder.glob("snapshots/*/*") if _is_cut_short(file)]
    for file in (*folder.glob("blobs/*.incomplete"), *map(Path.resolve, cut_short), *cut_short):
        with suppress(OSError):
            file.unlink()


def _is_cut_short(file: Path) -> bool:
    try:
        if file.suffix == ".safetensors":
            safe_open(file, "pt")
        elif file.suffix == ".json":
            json.loads(file.read_bytes())
    except (SafetensorError, ValueError, FileNotFoundError):
        return True
    return False
