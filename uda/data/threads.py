"""Work on many images at once."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from uda.data.domain import Sample

T = TypeVar("T")
MAX_THREADS = 16


def map_in_threads(function: Callable[[Sample], T], samples: Sequence[Sample]) -> list[T]:
    """Pillow and hashlib release the GIL. A user's dataset may not be safe to share, so is not."""
    if not samples or samples[0].load or thread_count() == 1:
        return [function(sample) for sample in samples]
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, samples))


def batches_ahead(
    function: Callable[[Sample], T], samples: Iterator[Sample], size: int
) -> Iterator[list[tuple[Sample, T]]]:
    """Batches of samples with their `function`, which threads compute one batch ahead."""
    with ThreadPoolExecutor(thread_count()) as pool:

        def start() -> Iterator[tuple[Sample, T]] | None:
            batch = list(itertools.islice(samples, size))
            mapper: Any = map if any(sample.load for sample in batch) else pool.map
            return zip(batch, mapper(function, batch), strict=True) if batch else None

        coming = start()
        while coming:
            batch, coming = list(coming), start()
            yield batch


def thread_count() -> int:
    """As many as torch uses, or would use if it were imported."""
    if torch := sys.modules.get("torch"):
        return min(torch.get_num_threads(), MAX_THREADS)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min((int(asked) if asked.isdigit() else os.cpu_count()) or 1, MAX_THREADS)
