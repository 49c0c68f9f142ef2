"""An on-disk table of equally shaped arrays, looked up by the digest of an image."""

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from uda.data.domain import DIGEST_BYTES, Sample
from uda.files import make_folder, replacing, unwritable
from uda.progress import progress_bar

SHARD_ROWS = 256


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uda"


class RowCache:
    """A folder of shards, each holding n digests and then n rows.

    A shard appears by rename and never changes, so any number of jobs can share the folder.
    Rows are read by offset: memory holds only the index, however large the table grows.
    """

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: type) -> None:
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.row_bytes = math.prod(shape) * self.dtype.itemsize
        self._places: dict[bytes, tuple[str, int]] = {}
        self._shards: set[str] = set()
        make_folder(folder)
        self._index_new_shards()

    def __contains__(self, sample: Sample) -> bool:
        return sample.digest in self._places

    def read(self, sample: Sample) -> np.ndarray:
        shard, offset = self._places[sample.digest]
        row = np.empty(self.shape, self.dtype)
        with open(shard, "rb", buffering=0) as file:
            file.seek(offset)
            file.readinto(row.data)
        return row

    def fill(
        self,
        samples: Sequence[Sample],
        compute: Callable[[list[Sample]], np.ndarray],
        description: str,
        has_room: Callable[[int], bool] = lambda size: True,
    ) -> None:
        """Store the rows that are missing. Jobs that want the same rows share the work."""
        distinct = [sample for _, sample in sorted({s.digest: s for s in samples}.items())]
        chunks = [distinct[i : i + SHARD_ROWS] for i in range(0, len(distinct), SHARD_ROWS)]
        queue = [(chunk, False) for chunk in chunks if not all(s in self for s in chunk)]
        with progress_bar(description, sum(len(chunk) for chunk, _ in queue)) as bar:
            for chunk, wait in queue:
                lock = self.folder / f"{_name(chunk)}.lock"
                try:
                    with FileLock(lock, timeout=-1 if wait else 0):
                        self._index_new_shards()
                        missing = [sample for sample in chunk if sample not in self]
                        if missing and has_room(len(missing) * self.row_bytes):
                            self.write(missing, compute(missing))
                    bar.update(len(chunk))
                except Timeout:
                    queue.append((chunk, True))
                except PermissionError as error:
                    raise unwritable(lock, error) from error

    def write(self, samples: Sequence[Sample], rows: np.ndarray) -> None:
        shard = self.folder / f"{len(samples)}-{_name(samples)}.shard"
        with replacing(shard) as file:
            file.write(b"".join(sample.digest for sample in samples))
            file.write(np.ascontiguousarray(rows, self.dtype).data)
        self._index_new_shards()

    def _index_new_shards(self) -> None:
        for name in sorted(set(os.listdir(self.folder)) - self._shards):
            if not name.endswith(".shard"):
                continue
            shard, count = str(self.folder / name), int(name.partition("-")[0])
            if os.path.getsize(shard) != count * (DIGEST_BYTES + self.row_bytes):
                continue  # Cut short, say by a failed copy: its rows are computed again.
            with open(shard, "rb") as file:
                for row in range(count):
                    place = shard, count * DIGEST_BYTES + row * self.row_bytes
                    self._places.setdefault(file.read(DIGEST_BYTES), place)
            self._shards.add(name)


def _name(samples: Sequence[Sample]) -> str:
    return hashlib.sha256(b"".join(sample.digest for sample in samples)).hexdigest()[:24]
