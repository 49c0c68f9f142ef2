"""Domains from folders."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from uda.data.domain import Domain, Sample
from uda.data.images import is_image_name
from uda.errors import UdaError

log = logging.getLogger(__name__)


def read_folder(folder: Path) -> Domain:
    """Every image under `folder`, in sorted order, labelled by its first sub-folder if any."""
    folder = Path(os.path.abspath(folder))
    paths = list(walk_images(folder))
    if not paths:
        raise UdaError(f"No images in {folder}. Point to a folder of JPEG, PNG or similar files.")
    start = len(os.path.join(folder, ""))
    parts = [path[start:].split(os.sep) for path in paths]
    # Office-31 and others put an `images` level above the classes.
    depth = int(all(part[0].lower() == "images" and len(part) > 1 for part in parts))
    labels = [part[depth] if len(part) > depth + 1 else None for part in parts]
    if any(labels):
        _warn_of_empty_folders(folder / parts[0][0] if depth else folder, set(labels))
    name = folder.parent.name if folder.name == "images" else folder.name
    return Domain(name, [Sample(path, label) for path, label in zip(paths, labels, strict=True)])


def walk_images(folder: str | Path, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Image paths in sorted order. Follows links, except one that leads back above itself."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        names = sorted(name for name in os.listdir(folder) if not is_litter(name))
    except OSError as error:
        raise UdaError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            yield from walk_images(path, (*ancestors, real))
        elif is_image_name(name):
            yield path


def is_litter(name: str) -> bool:
    """What notebooks, archivers and file managers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _warn_of_empty_folders(folder: Path, filled: set[str | None]) -> None:
    names = (entry.name for entry in os.scandir(folder) if entry.is_dir())
    if empty := sorted(name for name in names if name not in filled and not is_litter(name)):
        log.warning(
            f"These folders of {folder} hold no image, and are ignored: {', '.join(empty)}."
        )
