"""Checkpoint files: written atomically, verified when read, and never unpickled freely."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from uda.errors import UdaError
from uda.storage import upgrade
from uda.storage.atomic import write_atomically
from uda.storage.run_files import is_intact


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    # Through memory, because torch.save reports a full disk as an opaque RuntimeError.
    buffer = io.BytesIO()
    torch.save(content | {"format_version": upgrade.FORMAT_VERSION}, buffer)
    write_atomically(path, buffer.getbuffer())


EXPORTS = {
    ".pt2": "a torch.export program, which uda does not load, since loading one can run code",
    ".onnx": "an ONNX export, which only `uda predict` and `uda evaluate` take",
}


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Also reads the other tensor files of a run, which carry the same version."""
    if not Path(path).is_file():
        raise UdaError(f"{path} is not a file. A run keeps its model in checkpoints/model.ckpt.")
    if (kind := Path(path).suffix.lower()) in EXPORTS:
        raise UdaError(f"{path} is {EXPORTS[kind]}. Give the run that it was exported from.")
    try:
        if not is_intact(path):
            raise zipfile.BadZipFile(path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["format_version"]
    except Exception as error:
        raise UdaError(
            f"{path} is damaged, or was not written by uda. It is left as it is. Restore it from a "
            "copy, or move it away and run its command again."
        ) from error
    if version > upgrade.FORMAT_VERSION:
        raise UdaError(f"{path} has format {version}, from a later release. Upgrade uda.")
    return upgrade.checkpoint(checkpoint)
