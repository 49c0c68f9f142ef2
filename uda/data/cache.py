"""An on-disk table of equally shaped arrays, looked up by the digest of an image."""

import hashlib
import math
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from uda.data.domain import DIGEST_BYTES, Sample
from uda.errors import UdaError
from uda.progress import progress_bar
from uda.storage.atomic import replacing
from uda.storage.cache_space import CacheSpace

SHARD_ROWS = 256
CHECK_BYTES = 4
SAVE_SECONDS = 15  # A kill loses as much work, and the batch that follows.

Compute = Callable[[list[Sample]], Iterable[np.ndarray]]  # The samples' rows, a batch at a time.


class RowCache:
    """A folder of shards, each holding n digests and then n rows with a checksum after each.

    A shard appears by rename and never changes, so any number of jobs can share the folder.
    Rows are read by offset: memory holds only the index, however large the table grows.
    """

    def __init__(
        self, folder: Path, shape: tuple[int, ...], dtype: type, space: CacheSpace | None = None
    ) -> None:
        self.space = space or CacheSpace(folder)
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.row_bytes = math.prod(shape) * self.dtype.itemsize + CHECK_BYTES
        self._places: dict[bytes, tuple[str, int]] = {}
        self._shards: set[str] = set()
        self._checked: set[tuple[str, int]] = set()
        self._index_new_shards()

    def __contains__(self, sample: Sample) -> bool:
        return sample.digest in self._places

    def read(self, sample: Sample) -> np.ndarray | None:
        """None for a row that is absent or damaged. A damaged row's shard is removed.

        Only a row's first reading is checked, since the checksum costs as much as the reading.
        """
        if not (place := self._places.get(sample.digest)):
            return None
        (shard, offset), row = place, np.empty(self.shape, self.dtype)
        with suppress(OSError), open(shard, "rb", buffering=0) as file:
            file.seek(offset)
            is_whole = file.readinto(row.data) == row.nbytes
            if is_whole and (
                place in self._checked or file.read(CHECK_BYTES) == _checksum(sample, row)
            ):
                self._checked.add(place)
                return row
        with suppress(OSError):
            os.unlink(shard)
        self._places = {key: at for key, at in self._places.items() if at[0] != shard}
        return None

    def rows(
        self,
        samples: Sequence[Sample],
        compute: Compute,
        description: str,
    ) -> np.ndarray:
        """[n, *shape], computing what is absent or damaged."""
        rows = np.empty((len(samples), *self.shape), self.dtype)
        absent: Sequence[int] = range(len(samples))
        for _ in range(2):  # Damage shows only when a row is read.
            self.fill([samples[at] for at in absent], compute, description)
            absent = self._read_into(rows, samples, absent)
        # The rest found no room in the cache, or another job has evicted them since.
        with progress_bar(description, len(absent)) as bar:
            places = iter(absent)
            for batch in compute([samples[at] for at in absent]) if absent else ():
                rows[[next(places) for _ in batch]] = batch
                bar.update(len(batch))
        return rows

    def fill(
        self,
        samples: Sequence[Sample],
        compute: Compute,
        description: str,
    ) -> None:
        """Store the missing rows that there is room for. Jobs that want the same share the work."""
        for sample in samples:
            if place := self._places.get(sample.digest):
                self.space.use(place[0])
        self.space.make_room(0)
        distinct = [sample for _, sample in sorted({s.digest: s for s in samples}.items())]
        chunks = [distinct[i : i + SHARD_ROWS] for i in range(0, len(distinct), SHARD_ROWS)]
        queue = [(chunk, False) for chunk in chunks if not all(s in self for s in chunk)]
        with progress_bar(description, sum(len(chunk) for chunk, _ in queue)) as bar:
            for chunk, wait in queue:
                lock = FileLock(self.folder / f"{_name(chunk)}.lock")
                try:
                    self.folder.mkdir(parents=True, exist_ok=True)
                    lock.acquire(timeout=-1 if wait else 0)
                except Timeout:
                    queue.append((chunk, True))
                    continue
                except OSError as error:
                    raise self._unusable(error.strerror) from error
                try:
                    self._index_new_shards()
                    missing = [sample for sample in chunk if sample not in self]
                    missing = missing if missing and self.has_room_for(missing) else []
                    bar.update(len(chunk) - len(missing))
                    with self.adding(missing) as add:
                        for batch in compute(missing) if missing else ():
                            add(batch)
                            bar.update(len(batch))
                finally:
                    lock.release()

    @contextmanager
    def adding(self, samples: Sequence[Sample]) -> Iterator[Callable[[np.ndarray], None]]:
        """Takes the rows of `samples` in batches. Writes by the clock, and however it ends."""
        pending: list[np.ndarray] = []
        waiting, saved_at = iter(samples), time.monotonic()

        def save() -> None:
            nonlocal saved_at
            if pending:
                rows = np.concatenate(pending)
                pending.clear()
                self.write([next(waiting) for _ in rows], rows)
            saved_at = time.monotonic()

        def add(rows: np.ndarray) -> None:
            pending.append(rows)
            if time.monotonic() - saved_at >= SAVE_SECONDS:
                save()

        try:
            yield add
        finally:
            save()

    def has_room_for(self, samples: Sequence[Sample]) -> bool:
        return self.space.make_room(len(samples) * (DIGEST_BYTES + self.row_bytes))

    def write(self, samples: Sequence[Sample], rows: np.ndarray) -> None:
        shard = self.folder / f"{len(samples)}-{_name(samples)}.shard"
        try:
            with replacing(shard) as file:
                file.write(b"".join(sample.digest for sample in samples))
                for sample, row in zip(
                    samples, np.ascontiguousarray(rows, self.dtype), strict=True
                ):
                    file.write(row.tobytes() + _checksum(sample, row))
        except UdaError as error:
            raise self._unusable(getattr(error.__cause__, "strerror", None)) from error
        self.space.use(shard)
        self._shards.discard(shard.name)
        self._index_new_shards()

    def _read_into(
        self, rows: np.ndarray, samples: Sequence[Sample], wanted: Sequence[int]
    ) -> list[int]:
        """Returns the places that it could not fill."""
        absent = []
        for at in wanted:
            if (row := self.read(samples[at])) is None:
                absent.append(at)
            else:
                rows[at] = row
        return absent

    def _index_new_shards(self) -> None:
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(self.folder)
        for name in sorted(set(names) - self._shards):
            if not (match := re.fullmatch(r"(\d+)-\w+\.shard", name)):
                continue
            shard, count = str(self.folder / name), int(match[1])
            with suppress(OSError), open(shard, "rb") as file:
                if os.path.getsize(shard) != count * (DIGEST_BYTES + self.row_bytes):
                    continue  # Cut short, say by a failed copy: its rows are computed again.
                for row in range(count):
                    place = shard, count * DIGEST_BYTES + row * self.row_bytes
                    self._places.setdefault(file.read(DIGEST_BYTES), place)
                self._shards.add(name)

    def _unusable(self, reason: str | None) -> UdaError:
        return UdaError(
            f"Cannot write to the cache {self.folder}: {reason}. Free some disk space, or set "
            "cache_dir to a writable folder."
        )


def _checksum(sample: Sample, row: np.ndarray) -> bytes:
    return zlib.crc32(row.data, zlib.crc32(sample.digest)).to_bytes(CHECK_BYTES, "little")


def _name(samples: Sequence[Sample]) -> str:
    return hashlib.sha256(b"".join(sample.digest for sample in samples)).hexdigest()[:24]
