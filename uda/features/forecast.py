"""How long an embedding will take, by the pace of its first seconds."""

import time
from collections.abc import Iterator

import numpy as np

from uda.data.cache import Compute
from uda.data.domain import Sample
from uda.messages import log

MEASURED_SECONDS, WORTH_SAYING, TOO_LONG = 3, 60, 600


class Forecast:
    """`compute`, which says once how long `total` images take, with `advice` if that is long."""

    def __init__(self, compute: Compute, total: int, advice: str) -> None:
        self.compute, self.total, self.advice = compute, total, advice
        self._began: float | None = None
        self._done = 0

    def __call__(self, samples: list[Sample]) -> Iterator[np.ndarray]:
        for rows in self.compute(samples):
            if self._began is None:  # The first batch also loads the networks.
                self._began = time.monotonic()
            elif self.total:
                self._done += len(rows)
                self._say(time.monotonic() - self._began)
            yield rows

    def _say(self, seconds: float) -> None:
        if seconds >= MEASURED_SECONDS:
            if (whole := seconds * self.total / self._done) >= WORTH_SAYING:
                length = f"{whole / 3600:.1f} hours" if whole > 5400 else f"{whole / 60:.0f} min"
                advice = f" {self.advice}".rstrip() if whole > TOO_LONG else ""
                log.info(f"Embedding {self.total:,} images will take about {length}.{advice}")
            self.total = 0
