"""What a network is fed for the rows of a domain: resized images, or cached features."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from uda.data.batches.transforms import Preprocessing, crop_windows
from uda.data.cache import SHARD_ROWS, RowCache
from uda.data.domain import Sample
from uda.data.images.formats import why_unreadable
from uda.data.threads import batches_ahead, map_in_threads
from uda.errors import UdaError
from uda.messages import log
from uda.progress import progress_bar
from uda.storage.cache_space import CacheSpace


class Inputs(Protocol):
    def __len__(self) -> int: ...

    def subset(self, rows: Sequence[int]) -> "Inputs": ...

    def read(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        """The stored form of these rows, on the CPU."""

    def finish(self, stored: Tensor) -> Tensor:
        """The network's input in evaluation, on the device that `stored` is on."""


class Features:
    """Backbone features [n, d], held in memory."""

    def __init__(self, features: Tensor) -> None:
        self.features = features

    def __len__(self) -> int:
        return len(self.features)

    def subset(self, rows: Sequence[int]) -> "Features":
        return Features(self.read(rows))

    def read(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        return self.features.index_select(0, torch.as_tensor(rows))

    def finish(self, stored: Tensor) -> Tensor:
        return stored


class Pixels:
    """Images as uint8 squares [n, resize, resize, 3], decoded at each use until `cache`.

    While they are kept on a device, the stored form of a row is its number.
    """

    def __init__(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> None:
        self.samples, self.preprocessing = samples, preprocessing
        self._cache: RowCache | None = None
        self._kept: Tensor | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def subset(self, rows: Sequence[int]) -> "Pixels":
        part = Pixels([self.samples[row] for row in rows], self.preprocessing)
        part._cache = self._cache
        return part

    def cache(self, space: CacheSpace) -> None:
        """Decode each image once, as far as there is room."""
        side = self.preprocessing.resize
        cache = RowCache(space.folder / "pixels" / f"v2-{side}", (side, side, 3), np.uint8, space)
        cache.fill(self.samples, self._decode_for_cache, "Decoding")
        if left := sum(sample not in cache for sample in self.samples):
            log.warning(
                f"{left:,} images do not fit in the {space.limit_gb:g} GB cache and are decoded "
                "at every use. Raise cache_limit_gb."
            )
        self._cache = cache

    @property
    def size_in_bytes(self) -> int:
        return len(self) * self.preprocessing.resize**2 * 3

    def keep_on(self, device: torch.device) -> None:
        side = self.preprocessing.resize
        kept = torch.empty(len(self), side, side, 3, dtype=torch.uint8, device=device)
        with progress_bar("Loading", len(self)) as bar:
            for rows in torch.arange(len(self)).split(SHARD_ROWS):
                kept[rows[0] : rows[-1] + 1] = self.squares(rows.tolist())
                bar.update(len(rows))
        self._kept = kept

    def release(self) -> None:
        self._kept = None

    def read(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        return self.squares(rows) if self._kept is None else torch.as_tensor(rows)

    def squares(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        """On the CPU, wherever else they are kept."""
        samples, cache = [self.samples[row] for row in rows], self._cache
        stored = [cache.read(sample) if cache else None for sample in samples]
        absent = [sample for sample, row in zip(samples, stored, strict=True) if row is None]
        decoded = iter(map_in_threads(self._square, absent))
        return torch.from_numpy(np.stack([next(decoded) if row is None else row for row in stored]))

    def finish(self, stored: Tensor, windows: Tensor | None = None) -> Tensor:
        """Training gives the `windows` [b, 2, 3] to crop."""
        squares = self._kept[stored] if self._kept is not None and stored.ndim == 1 else stored
        if windows is None:
            return self.preprocessing(squares)
        return crop_windows(squares, windows, self.preprocessing)

    def batches(self, size: int) -> Iterator[Tensor]:
        """All rows in order, for a cache. Each batch is decoded while the last one is in use."""
        for batch in batches_ahead(self._unchanged_square, iter(self.samples), size):
            yield torch.from_numpy(np.stack([square for _, square in batch]))

    def _square(self, sample: Sample) -> np.ndarray:
        try:
            return np.asarray(sample.square(self.preprocessing.resize))
        except Exception as error:  # Decoders raise many kinds of error on damaged files.
            raise UdaError(
                f"Cannot read {sample.path}: {why_unreadable(sample.path, error)}. Restore it, and "
                "the same command goes on from the last checkpoint."
            ) from error

    def _unchanged_square(self, sample: Sample) -> np.ndarray:
        square = self._square(sample)
        sample.require_unchanged()
        return square

    def _decode_for_cache(self, samples: list[Sample]) -> Iterator[np.ndarray]:
        yield np.stack(map_in_threads(self._unchanged_square, samples))
