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
from uda.inference.predictor import Images, Predictor
from uda.progress import progress_bar
from uda.storage.atomic import encode, write_atomically

PART_IMAGES, PART_FORMAT = 256, 3


class PartialPredictions:
    """`key` covers what the predictions depend on besides the images. Parts lie beside `output`."""

    def __init__(
        self, model: Predictor, images: Images, top_k: int, output: Path, key: str, ranks: int = 1
    ) -> None:
        self.model, self.images, self.top_k, self.ranks = model, images, top_k, ranks
        self.key = f"{key} {top_k} {PART_FORMAT}"
        self.folder = output.with_name(f".{output.name}.parts")
        self.size = min(PART_IMAGES, 8 * math.ceil(images.total / ranks / 8))

    def predict(self, rank: int = 0) -> int:
        """Write this rank's missing parts. Returns how many images it found done."""
        done = 0
        with progress_bar("Predicting", math.ceil(self.images.total / self.ranks)) as bar:
            for file, samples in itertools.islice(self._parts(), rank, None, self.ranks):
                if _read(file):
                    done += len(samples)
                else:
                    self._write(file, samples)
                bar.update(len(samples))
        return done

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """In input order. A part whose images have changed meanwhile is predicted again."""
        return (_read(file) or self._write(file, samples) for file, samples in self._parts())

    def _write(self, file: Path, samples: list[Sample]) -> dict[str, Any]:
        part: dict[str, Any] = {"rows": [], "unreadable": [], "like": []}
        for batch in self.images.score(iter(samples), part["unreadable"].append):
            results = self.model.classify(batch, self.top_k)
            part["rows"] += ([result.path, *itertools.chain(*result.top)] for result in results)
            part["like"] += batch.like
        write_atomically(file, json.dumps(part))
        return part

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
