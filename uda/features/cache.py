"""A frozen backbone's features, computed once per image and kept on disk."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from uda.data.batches.inputs import Features, Pixels
from uda.data.cache import RowCache
from uda.data.domain import Sample
from uda.features.views import View
from uda.networks.committee import side_by_side
from uda.networks.running import images_per_batch
from uda.storage.cache_space import CacheSpace

Embed = Callable[[Sequence[Sample]], Features]


class FeatureCache:
    """The features of a committee's views. Each is kept apart, so that other runs can share it.

    A row is keyed by the image's content, the network's weights and embedding, and the view.
    """

    def __init__(
        self, views: Sequence[View], space: CacheSpace, device: torch.device | str = "cpu"
    ) -> None:
        self.views, self.device = list(views), torch.device(device)
        self._tables = [table_of(view, space) for view in views]

    def __call__(self, samples: Sequence[Sample]) -> Features:
        """As the committee itself gives them."""
        return Features(side_by_side(self.by_view(samples)))

    def by_view(self, samples: Sequence[Sample]) -> list[Tensor]:
        """[n, width] for each view."""
        return [
            torch.from_numpy(table.rows(samples, partial(self._embed, number), "Embedding"))
            for number, table in enumerate(self._tables)
        ]

    def _embed(self, number: int, samples: list[Sample]) -> np.ndarray:
        """Later views of the same square are filled too, while the images are decoded anyway."""
        sizes = self.views[number].preprocessing
        others = [
            (view, table)
            for view, table in list(zip(self.views, self._tables, strict=True))[number + 1 :]
            if view.preprocessing.resize == sizes.resize
            and not any(sample in table for sample in samples)
            and table.has_room_for(samples)
        ]
        views = [self.views[number], *(view for view, _ in others)]
        batches = [
            [view.features(squares.to(self.device)).cpu().numpy() for view in views]
            for squares in Pixels(samples, sizes).batches(images_per_batch(self.device))
        ]
        own, *theirs = map(np.concatenate, zip(*batches, strict=True))
        for (_, table), rows in zip(others, theirs, strict=True):
            table.write(samples, rows)
        return own


def table_of(view: View, space: CacheSpace) -> RowCache:
    network, p, shrink_to = view
    key = f"{network.fingerprint()} {p.size} {p.resize} {p.mean} {p.std}"
    if shrink_to:
        key += f" {shrink_to}"
    name = f"v2-{hashlib.sha256(key.encode()).hexdigest()[:24]}-{network.embedding}"
    return RowCache(space.folder / "features" / name, (network.width,), np.float32, space)
