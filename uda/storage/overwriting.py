"""What a command may not write over: its inputs, a run's files, and the user's own files."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from uda.errors import UdaError
from uda.storage.atomic import encode, write_atomically
from uda.storage.run_files import RunFiles, read_json

# How the files of `uda predict` and `uda evaluate` begin.
OWN_OPENINGS = b"path,prediction,confidence", b'{\n  "images": '
PRECIOUS = ".ckpt", ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".heic"
RECORD = ".uda-written.json"


def refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    """For a file that the user named. Inside an input's folder, only an earlier output may go."""
    real, given = _real(output), [_real(path) for path in inputs if path]
    if real.exists() and not real.is_file():
        raise UdaError(f"output={output} is a folder or a device. Name a file.")
    if real in given:
        raise UdaError(f"output={output} is also an input. Name another file.")
    runs = [RunFiles(folder) for folder in real.parents[:2]]
    if any(run.identity_file.exists() and real in run.written_files for run in runs):
        raise UdaError(f"output={output} is a file of a run. Name another.")
    if not real.exists():
        return
    if real.suffix.lower() in PRECIOUS:
        raise UdaError(f"output={output} would overwrite a model or an image. Name another.")
    # A link inside a folder of images is read as part of it, wherever it leads.
    places = real, _real(output.parent) / output.name
    is_among_images = any(
        place.is_relative_to(folder) and not RunFiles(folder).identity_file.exists()
        for place in places
        for folder in given
    )
    with real.open("rb") as file:
        if is_among_images and not file.read(64).startswith(OWN_OPENINGS):
            raise UdaError(f"output={output} would overwrite a file of the input. Name another.")


def write_beside_the_users(folder: Path, contents: Mapping[str, bytes | str]) -> None:
    """Write files whose names the user did not choose, or none if one would replace the user's.

    A hidden record in `folder` tells an earlier output from a file that someone wrote or edited.
    """
    record: dict[str, str] = {}
    with suppress(UdaError):
        record = read_json(folder / RECORD)
    new = {name: encode(c) if isinstance(c, str) else c for name, c in contents.items()}
    for name, content in new.items():
        there = (folder / name).read_bytes() if (folder / name).is_file() else b""
        if there not in (b"", content) and _hash(there) != record.get(name):
            raise UdaError(
                f"{folder / name} is not as uda wrote it, and would be overwritten. Move it away, "
                "or write elsewhere with output=DIR."
            )
    for name, content in new.items():
        write_atomically(folder / name, content)
        record[name] = _hash(content)
        write_atomically(folder / RECORD, json.dumps(record))


def refuse_writing_among_images(output: Path, runs: Iterable[RunFiles]) -> None:
    """The next run would read a report's figures as images, and its tables as labels."""
    for folder in {folder for run in runs for folder in _image_folders(run)}:
        if _real(output).is_relative_to(_real(folder)):
            raise UdaError(
                f"output={output} lies inside the dataset {folder}. Choose another place."
            )


def _image_folders(run: RunFiles) -> list[Path]:
    """Those that the run names, and the one that holds its target, which a list does not name."""
    dataset = run.read_config()["dataset"] if run.config.exists() else {}
    folders: list[str | None] = []
    for name in ("source", "target", "target_test", "target_labelled"):
        given = dataset.get(name)
        folders += given if isinstance(given, list) else [given]
    if not run.path.absolute().is_relative_to(target := run.target_folder()):
        folders.append(target)
    return [Path(folder) for folder in folders if folder and os.path.isdir(folder)]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
