"""The files that a table's cell may mean, where it is not simply their path."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from uda.data.images.formats import is_image_name
from uda.data.labels.names import folded
from uda.data.readers.image_files import walk_images
from uda.data.readers.options import Reading
from uda.errors import UdaError

_SERVED = re.compile(
    r"(?:\w+://[^/]+)?/data/(?:upload/(?:\d+/)?|local-files/\?d=)"
    r"|(?:\.\./)+label-studio/data/media/upload/\d+/"
)
_SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")


def as_path(cell: str) -> str:
    """Label Studio writes the address at which it serves a file, and others write URLs."""
    if served := _SERVED.match(cell):
        return unquote(cell[served.end() :])
    return unquote(re.sub(r"^file://|^\w+:/(?=/)|\?.*", "", cell)) if "://" in cell else cell


class Names:
    """Image files by the ways in which a table may write their names."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            name = folded(os.path.basename(path))
            stem = name.rpartition(".")[0]
            for key in {name, stem, _number(stem), f"uploaded {name.replace(' ', '_')}"}:
                self._paths[key].append(path)

    def __getitem__(self, written: str) -> list[str]:
        """By name, by name less extension, by number, or by name before it was uploaded."""
        name = folded(written)
        keys = name, _number(name), _UPLOADED.sub("uploaded ", name)
        found = next((self._paths[key] for key in keys if key in self._paths), [])
        exact = [p for p in found if written in (n := os.path.basename(p), n.rpartition(".")[0])]
        return exact or found


class Folders:
    """Finds paths whose accents, case or extension are not written as they are stored."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[dict[str, str], Names]] = {}

    def find(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        return self._listing(folder)[1][name]

    def _listing(self, folder: str) -> tuple[dict[str, str], Names]:
        if folder not in self._listed:
            (parent, name), real, paths = os.path.split(folder), folder, []
            if name and not os.path.isdir(folder):
                real = self._listing(parent)[0].get(folded(name), folder)
            with suppress(OSError, ValueError):
                paths = [os.path.join(real, name) for name in sorted(os.listdir(real))]
            by_name = {folded(os.path.basename(path)): path for path in paths}
            self._listed[folder] = by_name, Names(filter(is_image_name, paths))
        return self._listed[folder]


def search(tails: list[str], file: Path, reading: Reading) -> tuple[str, list[list[str]]]:
    """The folder searched, and for each tail of a path the files below it that end so.

    Without a root that is the table's folder, and then `images` beside it. Where several folders
    hold the names, one that the table is named after wins, as `train` does for `train.csv`.
    """
    tops = [reading.root] if reading.root else [file.parent, file.parent.parent / "images"]
    for top in map(os.path.abspath, tops):
        try:
            names = Names(walk_images(top, reading))
        except UdaError:
            continue
        found = [[p for p in names[t.rpartition("/")[2]] if _ends_in(p, t)] for t in tails]
        if not any(found):
            found = _in_any_subfolder(tails, names)
        words = _splits(file.stem)
        folders = {os.path.dirname(path) for paths in found for path in paths}
        own = {folder for folder in folders if words & _splits(folder[len(top) :])}
        # A table of validation rows may well name images under train, but none under test.
        others = {f for f in folders - own if words and "tes" in words | _splits(f[len(top) :])}
        others = {folder for folder in others if _splits(folder[len(top) :])}
        found = [[path for path in paths if os.path.dirname(path) not in others] for paths in found]
        named = [[path for path in paths if os.path.dirname(path) in own] for paths in found]
        if any(found):
            return top, named if 2 * sum(map(bool, named)) > len(tails) else found
    return os.path.abspath(tops[0]), [[] for _ in tails]


def _in_any_subfolder(tails: list[str], names: Names) -> list[list[str]]:
    """For a domain's folder that was flattened, or sorted, after its list was written."""
    tops, own = {tail.partition("/")[0] for tail in tails}, [t.rpartition("/")[2] for t in tails]
    if len(tops) > 1 or len(set(own)) < len(set(tails)):
        return [[] for _ in tails]
    top = f"/{folded(tops.pop())}/"
    return [[path for path in names[name] if top in folded(Path(path).as_posix())] for name in own]


def _splits(text: str) -> set[str]:
    """The splits that a name such as trainLabels mentions."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text))
    return {word[:3] for word in words if word in _SPLIT_WORDS}


def _ends_in(path: str, tail: str) -> bool:
    folders = folded(tail.rpartition("/")[0])
    return not folders or folded(Path(path).parent.as_posix()).endswith(f"/{folders}")


def _number(name: str) -> str:
    """A spreadsheet saves the id 00012 as 12, and pandas as 12.0."""
    return f"#{match[1]}" if (match := re.fullmatch(r"0*(\d+)(?:\.0)?", name)) else name
