"""The cache's folder, and the limit on its size."""

import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

RESCAN_SECONDS = 5  # Other jobs may be writing too.

_unpacked_here: set[str] = set()  # Tasks are read before their run has its view of the cache.


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uda"


def count_unpacked(folder: Path) -> None:
    """Let a folder of unpacked images count towards the limit, by a file that names its size."""
    size = sum(image.stat().st_size for image in folder.iterdir())
    with suppress(OSError):
        (marker := folder.with_name(f"{size}.bytes")).touch()
        _unpacked_here.add(str(marker))


class CacheSpace:
    """One run's view of the cache. To make room it evicts what has gone unused the longest.

    It never evicts what this run has used. A job that loses a shard computes its rows again.
    """

    def __init__(self, folder: str | Path, limit_gb: float = math.inf) -> None:
        self.folder, self.limit_gb = Path(folder), limit_gb
        self._in_use: set[str] = set()
        self._size, self._scanned_at = 0, -math.inf

    def use(self, shard: str | Path) -> None:
        if (name := os.fspath(shard)) not in self._in_use:
            self._in_use.add(name)
            with suppress(OSError):
                os.utime(name)

    def make_room(self, size: int) -> bool:
        """Whether `size` more bytes may be written."""
        limit = self.limit_gb * 1e9
        if limit == math.inf:
            return True
        if self._size + size > limit or time.monotonic() - self._scanned_at > RESCAN_SECONDS:
            self._evict(limit, size)
        if has_room := self._size + size <= limit:
            self._size += size
        return has_room

    def _evict(self, limit: float, wanted: int) -> None:
        shards = []
        for shard in self.folder.glob("*/v[0-9]*-*/*.shard"):
            with suppress(OSError):
                shards.append(((status := shard.stat()).st_mtime_ns, status.st_size, str(shard)))
        for marker in self.folder.glob("unpacked/*/*.bytes"):
            with suppress(OSError, ValueError):
                shards.append((marker.stat().st_mtime_ns, int(marker.stem), str(marker)))
        self._size, self._scanned_at = sum(size for _, size, _ in shards), time.monotonic()
        in_use = self._in_use | _unpacked_here
        idle = sorted(shard for shard in shards if shard[2] not in in_use)
        if self._size - sum(size for _, size, _ in idle) + wanted > limit:
            wanted = 0  # It will not fit, so nothing is given up for it.
        for _, size, name in idle:
            if self._size + wanted <= limit:
                break
            with suppress(OSError):
                shutil.rmtree(Path(name).parent) if name.endswith(".bytes") else os.unlink(name)
                self._size -= size
