"""YOLO's labels: a text file of boxes for each image, beside it or under `labels`."""

import functools
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from uda.data.domain import Domain, Sample
from uda.data.readers.table_columns import UnclearLabels, multi_label
from uda.data.readers.table_files import read_text
from uda.errors import UdaError

PROBES = 50
NAME_FILES = "*.yaml", "*.yml", "*.names", "classes.txt", "_darknet.labels"

_BOX = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(\d+)(?:[ \t]+[-\d.e]+){4,}[ \t\r]*$", re.MULTILINE)


def has_boxes(domain: Domain) -> bool:
    return any(_boxes(sample)[1] for sample in domain.samples[:: 1 + len(domain) // PROBES])


def read_boxes(domain: Domain, top: Path) -> Domain:
    """An image's class is that of its boxes. The names may lie up to two folders above `top`."""

    @functools.cache
    def names_for(folder: Path) -> dict[int, str]:
        is_last = folder in (top.parent.parent, folder.parent)
        return _names_in(folder) or ({} if is_last else names_for(folder.parent))

    samples = []
    for sample in domain.samples:
        file, numbers = _boxes(sample)
        names = (names_for(file.parent) if numbers else {}) or {n: str(n) for n in numbers}
        if unnamed := numbers - names.keys():
            raise UdaError(f"{file} has the class {min(unnamed)}, and its export names no such.")
        if len(labels := sorted({names[number] for number in numbers})) > 1:
            raise UnclearLabels(f"{file}: {multi_label(labels)}")
        samples += [replace(sample, label=label, row=(file, 1)) for label in labels]
    return Domain(domain.name, samples, notes=("", "an image's class is that of its boxes"))


def _boxes(sample: Sample) -> tuple[Path, set[int]]:
    beside = Path(sample.path).with_suffix(".txt")
    for file in (Path("/labels/".join(beside.as_posix().rsplit("/images/", 1))), beside):
        with suppress(OSError):
            return file, set(map(int, _BOX.findall(file.read_bytes())))
    return beside, set()


def _names_in(folder: Path) -> dict[int, str]:
    for file in (file for pattern in NAME_FILES for file in sorted(folder.glob(pattern))):
        lines = read_text(file).lines
        if file.suffix not in (".yaml", ".yml"):
            return {number: line.strip() for number, line in enumerate(lines) if line.strip()}
        with suppress(yaml.YAMLError, KeyError, TypeError, ValueError):  # It is another's file.
            names = yaml.load("".join(lines), yaml.BaseLoader)["names"]  # `no` stays a word.
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(number): str(name) for number, name in pairs}
    return {}
