"""Predictions kept a part at a time, so that processes can share them and a stopped one go on."""

import hashlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from uda.data import Sample
from uda.inference.model import Images, Model
from uda.progress import progress_bar
from uda.storage.atomic import encode, write_atomically

PART_IMAGES = 256


class PartialPredictions:
    """`key` covers what the predictions depend on besides the images. Parts lie beside `output`."""

    def __init__(self, images: Images, output: Path, key: str, ranks: int = 1) -> None:
        self.images, self.key, self.ranks = images, key, ranks
        self.folder = output.with_name(f".{output.name}.parts")
        self.size = min(PART_IMAGES, 8 * math.ceil(images.total / ranks / 8))

    def predict(self, model: Model, top_k: int, rank: int = 0) -> int:
        """Write this rank's missing parts. Returns how many images it found done."""
        done = 0
        with progress_bar("Predicting", math.ceil(self.images.total / self.ranks)) as bar:
            for file, samples in itertools.islice(self._parts(), rank, None, self.ranks):
                if _read(file):
                    done += len(samples)
                else:
                    _write(file, model, samples, top_k)
                bar.update(len(samples))
        return done

    def rows(self, model: Model, top_k: int, unreadable: list[str]) -> Iterator[list[Any]]:
        """In input order. A part whose images have changed meanwhile is predicted again."""
        for file, samples in self._parts():
            part = _read(file) or _write(file, model, samples, top_k)
            unreadable += part["unreadable"]
            yield from part["rows"]

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _parts(self) -> Iterator[tuple[Path, list[Sample]]]:
        samples = self.images.samples()
        while part := list(itertools.islice(samples, self.size)):
            text = "\0".join([self.key, repr(part[0].decoding), *(stamp(s.path) for s in part)])
            yield self.folder / f"{hashlib.sha256(encode(text)).hexdigest()[:24]}.json", part


def stamp(path: str | Path) -> str:
    """Changes when the file does."""
    with suppress(OSError):
        status = os.stat(path)
        return f"{path} {status.st_size} {status.st_mtime_ns}"
    return str(path)


def _read(file: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return None


def _write(file: Path, model: Model, samples: list[Sample], top_k: int) -> dict[str, Any]:
    unreadable: list[str] = []
    results = model.predict_samples(iter(samples), top_k, unreadable.append)
    rows = [[result.path, *itertools.chain(*result.top)] for result in results]
    write_atomically(file, json.dumps(part := {"rows": rows, "unreadable": unreadable}))
    return part
