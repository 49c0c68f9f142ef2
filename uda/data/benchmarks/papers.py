"""The papers' four benchmarks, read as their archives unpack."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from uda.data.custom import read_domain
from uda.data.domain import Domain, Task
from uda.data.labels.classes import joined
from uda.data.labels.names import simplified
from uda.data.readers.image_files import is_litter, walk_images
from uda.errors import UdaError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    """`domains` maps each code to its image count and the names that its folder goes by."""

    title: str
    page: str
    layout: str
    domains: dict[str, tuple[int, tuple[str, ...]]]
    numbered_classes: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()

    def load(self, root: str | Path | None, task: str) -> Task:
        source, target = split_task(task, list(self.domains))
        return Task(self.read(root, source), self.read(root, target))

    def read(self, root: str | Path | None, code: str) -> Domain:
        count, names = self.domains[code]
        folder = _find_folder(Path(root).expanduser(), names) if root else None
        if folder is None:
            problem = f"has no {names[0]} images under {root}" if root else "needs dataset.root=DIR"
            raise UdaError(
                f"{self.title} {problem}. Get it from {self.page} and unpack it, so that "
                f"dataset.root holds {self.layout}."
            )
        file = next(self._lists(folder), None)
        domain = read_domain(file, root=_root_of(file, folder)) if file else read_domain(folder)
        if len(domain) != count:
            log.warning(
                f"{folder} has {len(domain):,} images, where {self.title}'s {names[0]} has "
                f"{count:,}. Results will not compare with published ones."
            )
        by_number = {str(number): name for number, name in enumerate(self.numbered_classes)}
        named = domain.relabelled(by_number.get(label or "", label) for label in domain.labels)
        return replace(named, name=names[0])

    def _lists(self, folder: Path) -> Iterator[Path]:
        paths = (folder / pattern.format(folder.name) for pattern in self.lists)
        return (Path(os.path.abspath(path)) for path in paths if path.is_file())


def split_task(task: str | None, codes: list[str]) -> tuple[str, str]:
    """The two domain codes of a name such as A-W."""
    pairs = {f"{a}-{b}": (a, b) for a in codes for b in codes if a != b}
    if task not in pairs:
        raise UdaError(f"task={task} is not one of {', '.join(pairs)}.")
    return pairs[task]


def _root_of(file: Path, folder: Path) -> Path:
    """A list inside a domain's folder counts from there; any other, from the folder above."""
    return folder if file.parent == Path(os.path.abspath(folder)) else folder.parent


def _find_folder(root: Path, names: tuple[str, ...]) -> Path | None:
    """An archive may add up to two levels of its own between the root and the domains."""
    wanted, level = set(map(simplified, names)), [root]
    for _ in range(3):
        level = [
            Path(entry.path)
            for parent in level
            if parent.is_dir() and os.access(parent, os.R_OK)
            for entry in sorted(os.scandir(parent), key=lambda entry: entry.name)
            if entry.is_dir() and not is_litter(entry.name)
        ]
        for folder in level:
            if simplified(folder.name) in wanted and any(walk_images(folder)):
                return folder
    return None


OFFICE31 = Benchmark(
    "Office-31",
    "https://people.eecs.berkeley.edu/~jhoffman/domainadapt/",
    "amazon, dslr and webcam, each with images/<class>/*.jpg",
    {"A": (2817, ("amazon",)), "D": (498, ("dslr",)), "W": (795, ("webcam",))},
)
OFFICE_HOME = Benchmark(
    "Office-Home",
    "https://www.hemanthdv.org/officeHomeDataset.html",
    "Art, Clipart, Product and Real World, each with <class>/*.jpg",
    {
        "Ar": (2427, ("Art", "Ar")),
        "Cl": (4365, ("Clipart", "Cl")),
        "Pr": (4439, ("Product", "Pr")),
        "Rw": (4357, ("Real World", "real", "Rw")),
    },
)
IMAGECLEF = Benchmark(
    "ImageCLEF-DA",
    "https://www.imageclef.org/2014/adaptation",
    "c, i and p, either with <class>/*.jpg or beside lists such as list/cList.txt or c_list.txt",
    {"C": (600, ("c",)), "I": (600, ("i",)), "P": (600, ("p",))},
    numbered_classes=(
        *("aeroplane", "bike", "bird", "boat", "bottle", "bus"),
        *("car", "dog", "horse", "monitor", "motorbike", "people"),
    ),
    lists=("../list/{}List.txt", "../{}List.txt", "../{}_list.txt", "../list/{}_list.txt"),
)
VISDA = Benchmark(
    "VisDA-2017",
    "https://github.com/VisionLearningGroup/taskcv-2017-public",
    "train and validation, each with <class>/* and image_list.txt",
    {
        "train": (152397, ("train",)),
        "validation": (55388, ("validation",)),
        "test": (72372, ("test",)),
    },
    numbered_classes=(
        *("aeroplane", "bicycle", "bus", "car", "horse", "knife"),
        *("motorcycle", "person", "plant", "skateboard", "train", "truck"),
    ),
    lists=("image_list.txt",),
)

office_home, imageclef, visda = OFFICE_HOME.load, IMAGECLEF.load, VISDA.load

# The classes that Office-31 shares with Caltech-256, which the field's protocols build on.
SHARED = (
    *("back_pack", "bike", "calculator", "headphones", "keyboard"),
    *("laptop_computer", "monitor", "mouse", "mug", "projector"),
)
PROTOCOLS = ("closed", "open_set", "universal", "partial", "two_sources")


def office31(root: str | Path | None, task: str, protocol: str = "closed") -> Task:
    """Of the 21 classes not in `SHARED`, the first 10 are the source's own, the rest the target's.

    With `two_sources`, the source is both domains other than the task's target.
    """
    if protocol not in PROTOCOLS:
        raise UdaError(f"dataset.protocol={protocol} is not one of {', '.join(PROTOCOLS)}.")
    first, last = split_task(task, list(OFFICE31.domains))
    target = OFFICE31.read(root, last)
    if protocol == "two_sources":
        codes = [code for code in OFFICE31.domains if code != last]
        source = joined([OFFICE31.read(root, code) for code in codes])
        return Task(source, target, name=f"{'+'.join(codes)}-{last}")
    source = OFFICE31.read(root, first)
    others = sorted({label for label in source.labels if label} - set(SHARED))
    left_out = {
        "closed": ([], []),
        "open_set": (others, others[:10]),
        "universal": (others[10:], others[:10]),
        "partial": ([], others),
    }
    source, target = (
        domain.subset(row for row, label in enumerate(domain.labels) if label not in classes)
        for domain, classes in zip((source, target), left_out[protocol], strict=True)
    )
    return Task(source, target)
