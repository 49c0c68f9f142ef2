"""The features that a run or `uda embed` left in the cache, so that predicting need not embed."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from uda.data.cache import RowCache
from uda.data.domain import Sample
from uda.data.images.decoding import Decoding
from uda.data.images.faults import known_facts, with_decoding
from uda.data.images.pixel_ranges import Facts
from uda.features.cache import table_of
from uda.features.views import View
from uda.networks.committee import side_by_side
from uda.storage.cache_space import CacheSpace


class CachedFeatures:
    """It only reads, so a large batch of new images evicts nothing."""

    def __init__(self, views: Sequence[View], decoding: Decoding, cache_dir: Path) -> None:
        self.views, self.space = views, CacheSpace(cache_dir)
        self.facts = known_facts(decoding, cache_dir)

    @cached_property
    def tables(self) -> list[RowCache]:
        """Naming them takes a hash of the weights, which images never seen before are spared."""
        return [table_of(view, self.space) for view in self.views]

    def __call__(self, sample: Sample) -> Tensor | None:
        """The row [width] of a file, if every view has one."""
        if sample.load or (facts := self.facts.read(sample)) is None:
            return None
        sample = with_decoding(sample, Facts(*facts.tolist()), sample.decoding)
        rows = [table.read(sample) for table in self.tables]
        if any(row is None for row in rows):
            return None
        return side_by_side([torch.from_numpy(row)[None] for row in rows])[0]
