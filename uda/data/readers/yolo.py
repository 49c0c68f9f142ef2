"""YOLO's labels: a text file of boxes for each image, beside it or under `labels`."""

import functools
import re
from dataclasses import replace
from pathlib import Path

import yaml

from uda.data.domain import Domain, Sample
from uda.data.readers.table_columns import UnclearLabels, multi_label
from uda.data.readers.table_files import head_of, read_text
from uda.errors import UdaError, some

PROBES = 50
NAME_FILES = "*.yaml", "*.yml", "*.names", "classes.txt", "_darknet.labels"

_BOX = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(\d+)(?:[ \t]+[-\d.e]+){4,}[ \t\r]*$", re.MULTILINE)


def has_boxes(domain: Domain) -> bool:
    files = filter(None, map(_file_of, domain.samples[:: 1 + len(domain) // PROBES]))
    return any(_BOX.search(head_of(file, -1)) for file in files)


def read_boxes(domain: Domain, top: Path) -> Domain:
    """The images that have a file, each with the class of its boxes.

    The classes' names may lie up to two folders above `top`.
    """

    @functools.cache
    def names_for(folder: Path) -> dict[int, str]:
        is_last = folder in (top.parent.parent, folder.parent)
        return _names_in(folder) or ({} if is_last else names_for(folder.parent))

    samples = []
    for sample in domain.samples:
        if not (file := _file_of(sample)):
            continue
        numbers = set(map(int, _BOX.findall(head_of(file, -1))))
        names = names_for(file.parent) or {number: str(number) for number in numbers}
        if unnamed := numbers - names.keys():
            raise UdaError(f"{file} has the class {min(unnamed)}, and its export names no such.")
        if len(labels := sorted({names[number] for number in numbers})) > 1:
            raise UnclearLabels(f"{file}: {multi_label(labels)}")
        samples.append(replace(sample, label=next(iter(labels), None), row=(file, 1)))
    return Domain(domain.name, samples, notes=("", "an image's class is that of its boxes"))


def _file_of(sample: Sample) -> Path | None:
    beside = Path(sample.path).with_suffix(".txt")
    apart = Path("/labels/".join(beside.as_posix().rsplit("/images/", 1)))
    return next(filter(Path.is_file, (apart, beside)), None)


def _names_in(folder: Path) -> dict[int, str]:
    files = (file for pattern in NAME_FILES for file in sorted(folder.glob(pattern)))
    found = {file.name: names for file in files if (names := _names(file))}
    if len({tuple(sorted(names.items())) for names in found.values()}) > 1:
        raise UdaError(f"In {folder}, {some(found)} name the classes differently. Keep one.")
    return next(iter(found.values()), {})


def _names(file: Path) -> dict[int, str]:
    lines = read_text(file).lines if file.is_file() and file.stat().st_size else []
    if file.suffix not in (".yaml", ".yml"):
        return {number: line.strip() for number, line in enumerate(lines) if line.strip()}
    if not any(line.startswith("names") for line in lines):
        return {}
    try:
        names = yaml.load("".join(lines), yaml.BaseLoader)["names"]  # With it, `no` stays a word.
        pairs = names.items() if isinstance(names, dict) else enumerate(list.copy(names))
        return {int(number): str(name) for number, name in pairs}
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise UdaError(f"Cannot read the classes in {file}. Write names: [a, b].") from error
