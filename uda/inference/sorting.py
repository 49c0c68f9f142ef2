"""Copies of images in a folder for each class. No file is ever moved or overwritten."""

import filecmp
import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from uda.data.domain import Sample
from uda.errors import UdaError, some
from uda.storage.atomic import replacing

APART = "_not_accepted"
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')


class Sorter:
    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder, self.places = folder, dict[str, Path]()
        taken = {APART}  # Some file systems take `Cat` and `cat` for one name.
        for name in classes:
            safe = _UNSAFE.sub("_", name)
            while safe.casefold() in taken:
                safe += "_"
            taken.add(safe.casefold())
            self.places[name] = folder / safe

    def place_of(self, name: str, is_apart: bool) -> Path:
        return self.folder / APART / self.places[name].name if is_apart else self.places[name]

    def refuse_stale_copies(self, planned: Iterable[tuple[Path, Path]]) -> None:
        """`planned` are images with their folders. An earlier sorting may have chosen others."""
        there: dict[bytes, list[Path]] = defaultdict(list)
        for file in (*self.folder.glob("*/*"), *self.folder.glob(f"{APART}/*/*")):
            if file.is_file():
                there[Sample(str(file)).content].append(file)
        wanted: dict[bytes, set[Path]] = defaultdict(set)
        for image, folder in planned if there else ():
            wanted[Sample(str(image)).content].add(folder)
        stale = [str(f) for key, own in wanted.items() for f in there[key] if f.parent not in own]
        if stale:
            raise UdaError(
                f"sort_into={self.folder} holds {len(stale):,} of these images in other folders "
                f"than this model's, so nothing is copied: {some(stale)}. Choose a new folder."
            )

    def copy(self, image: Path, folder: Path) -> None:
        """A second file of one name is numbered, and a copy that is there already is left."""
        numbered = (f"{image.stem} ({n}){image.suffix}" for n in itertools.count(2))
        for file_name in itertools.chain([image.name], numbered):
            if not os.path.lexists(place := folder / file_name):
                with image.open("rb") as original, replacing(place) as copy:
                    shutil.copyfileobj(original, copy)
                return
            if place.is_file() and filecmp.cmp(image, place, shallow=False):
                return


def check_sortable(folder: Path, images: Path, first: Sample) -> None:
    if first.load or not os.path.lexists(first.path):
        raise UdaError(f"sort_into copies image files, and {first.path} is none. Leave it out.")
    if folder.exists() and not folder.is_dir():
        raise UdaError(f"sort_into={folder} is a file. Name a folder.")
    if folder.resolve().is_relative_to(images.resolve()):
        raise UdaError(
            f"sort_into={folder} lies inside {images}, where the copies would be taken for new "
            "images. Choose another place."
        )
