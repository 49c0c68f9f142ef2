"""A benchmark whose domains are known by name, read as its archive unpacks."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from uda.data.benchmarks.protocols import PROTOCOLS, Classes, with_protocol
from uda.data.custom import read_domain
from uda.data.domain import Domain, Task
from uda.data.labels.classes import joined
from uda.data.labels.names import simplified
from uda.data.readers.feature_files import read_feature_file
from uda.data.readers.feature_formats import is_feature_file
from uda.data.readers.image_files import is_litter, walk_images
from uda.errors import UdaError, some
from uda.messages import log


class Known(NamedTuple):
    """The names that a domain's folder or feature file goes by, and its count of images."""

    names: Sequence[str]
    images: int | None = None


@dataclass(frozen=True)
class Benchmark:
    """`domains` go by their codes.

    `lists` and `test_lists` are paths from a domain's folder, with {} for its name. The first that
    exists is read.
    """

    title: str
    page: str
    layout: str
    domains: Mapping[str, Known]
    numbered_classes: Sequence[str] = ()
    lists: Sequence[str] = ()
    test_lists: Sequence[str] = ()

    def load(
        self,
        root: str | Path | None,
        task: str | None,
        protocol: str = "closed",
        shared_classes: Classes | None = None,
        source_classes: Classes = 0,
    ) -> Task:
        """With `two_sources`, the source is every domain other than the task's target."""
        if protocol not in PROTOCOLS:
            raise UdaError(f"dataset.protocol={protocol} is not one of {', '.join(PROTOCOLS)}.")
        first, last = split_task(task, list(self.domains))
        if protocol == "two_sources":
            codes = [code for code in self.domains if code != last]
            sources, name = [self.read(root, code) for code in codes], f"{'+'.join(codes)}-{last}"
            return Task(joined(sources), self.read(root, last), self._test(root, last), name=name)
        source, target, test = self.read(root, first), self.read(root, last), self._test(root, last)
        if protocol != "closed":
            classes = shared_classes, source_classes
            test = test and with_protocol(protocol, source, test, *classes)[1]
            source, target = with_protocol(protocol, source, target, *classes)
        return Task(source, target, test)

    def read(self, root: str | Path | None, code: str) -> Domain:
        (name, *_), count = self.domains[code]
        place = self.locate(root, code)
        if place.is_file():
            domain = read_feature_file(place)
        else:
            domain = _listed(place, self.lists) or read_domain(place)
        if count not in (None, len(domain)):
            log.warning(
                f"{place} has {len(domain):,} images, where {self.title}'s {name} has "
                f"{count:,}. Results will not compare with published ones."
            )
        return self._named(domain, name)

    def locate(self, root: str | Path | None, code: str) -> Path:
        names = self.domains[code].names
        if root:
            top = Path(os.path.abspath(Path(root).expanduser()))
            if place := _find_folder(top, names) or _find_feature_file(top, names):
                return place
        problem = f"has no {names[0]} images under {root}" if root else "needs dataset.root=DIR"
        raise UdaError(
            f"{self.title} {problem}. Get it from {self.page} and unpack it, so that "
            f"dataset.root holds {self.layout}."
        )

    def _test(self, root: str | Path | None, code: str) -> Domain | None:
        if not self.test_lists or (place := self.locate(root, code)).is_file():
            return None
        if not (test := _listed(place, self.test_lists)):
            wanted = os.path.abspath(place / self.test_lists[0].format(place.name))
            raise UdaError(f"{self.title} is scored on {wanted}, which is missing. See {self.page}")
        return self._named(test, f"{self.domains[code].names[0]} test")

    def _named(self, domain: Domain, name: str) -> Domain:
        by_number = {str(number): own for number, own in enumerate(self.numbered_classes)}
        named = domain.relabelled(by_number.get(label or "", label) for label in domain.labels)
        return replace(named, name=name)


def ordered_pairs(codes: Iterable[str]) -> dict[str, tuple[str, str]]:
    return {f"{a}-{b}": (a, b) for a, b in itertools.permutations(codes, 2)}


def split_task(task: str | None, codes: list[str]) -> tuple[str, str]:
    """The two domain codes of a name such as A-W."""
    pairs = ordered_pairs(codes)
    if task not in pairs:
        raise no_such_task(task, pairs)
    return pairs[task]


def no_such_task(task: str | None, tasks: Iterable[str]) -> UdaError:
    if task is None:
        return UdaError(f"Add -m to run every task, or set task to one of {some(tasks, 30)}.")
    return UdaError(f"task={task} is not one of {some(tasks, 30)}.")


def entries(folder: Path) -> list[Path]:
    if not (folder.is_dir() and os.access(folder, os.R_OK)):
        return []
    return sorted(path for path in folder.iterdir() if not is_litter(path.name))


def _listed(folder: Path, patterns: Sequence[str]) -> Domain | None:
    """A list inside a domain's folder counts from there; any other, from the folder above."""
    for pattern in patterns:
        if (file := Path(os.path.abspath(folder / pattern.format(folder.name)))).is_file():
            return read_domain(file, root=folder if file.parent == folder else folder.parent)
    return None


def _find_folder(root: Path, names: Sequence[str]) -> Path | None:
    """An archive may add up to two levels of its own between the root and the domains."""
    wanted, level = set(map(simplified, names)), [root]
    for _ in range(3):
        level = [path for parent in level for path in entries(parent) if path.is_dir()]
        for folder in level:
            if simplified(folder.name) in wanted and any(walk_images(folder)):
                return folder
    return None


def _find_feature_file(root: Path, names: Sequence[str]) -> Path | None:
    """One that has the domain's name as a word, as OfficeHome-Art-resnet50-noft.mat has."""
    wanted = set(map(simplified, names))
    files = [
        path
        for path in entries(root)
        if wanted & set(map(simplified, [path.stem, *re.split("[-_]", path.stem)]))
        and is_feature_file(path)
    ]
    if len(files) > 1:
        raise UdaError(
            f"Any of {some(file.name for file in files)} in {root} could be {names[0]}. Keep one "
            "file for each domain there, or use dataset=domains."
        )
    return next(iter(files), None)
