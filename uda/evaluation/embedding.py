"""A frozen backbone's features, computed once per image and kept on disk."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from uda.data.cache import RowCache
from uda.data.domain import Sample
from uda.data.inputs import Features, Pixels
from uda.data.transforms import Preprocessing
from uda.evaluation.passes import whole_domain_pass
from uda.networks.backbones import Backbone
from uda.networks.pairs import Pair, shrunk, side_by_side

Embed = Callable[[Sequence[Sample]], Features]


def cached_features(
    backbone: Backbone, preprocessing: Preprocessing, cache_dir: Path, device: torch.device | str
) -> Embed:
    """The members of a pair are cached apart, so that other runs can share them."""
    if not isinstance(backbone, Pair):
        return FeatureCache(backbone, preprocessing, cache_dir, device)
    (first, second), side = backbone.members, preprocessing.size
    centre = Preprocessing(first.image_size, preprocessing.resize, first.mean, first.std)
    whole = Preprocessing(side, preprocessing.resize, second.mean, second.std)
    caches = (
        FeatureCache(first, centre, cache_dir, device),
        FeatureCache(second, whole, cache_dir, device, shrink_to=second.image_size),
    )
    return lambda samples: Features(side_by_side([cache(samples).features for cache in caches]))


class FeatureCache:
    """Keyed by the content of the image, the backbone's weights and the preprocessing.

    Features are always computed in float32, so that they are those of `uda predict`.
    """

    def __init__(
        self,
        backbone: Backbone,
        preprocessing: Preprocessing,
        cache_dir: Path,
        device: torch.device | str = "cpu",
        shrink_to: int | None = None,
    ) -> None:
        self.backbone, self.preprocessing = backbone, preprocessing
        self.device, self.shrink_to = torch.device(device), shrink_to
        p = preprocessing
        key = f"{backbone.fingerprint()} {p.size} {p.resize} {p.mean} {p.std}"
        key += f" {shrink_to}" if shrink_to else ""
        folder = cache_dir / "features" / f"v2-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        self._rows = RowCache(folder, (backbone.width,), np.float32)

    def __call__(self, samples: Sequence[Sample]) -> Features:
        return Features(torch.from_numpy(self._rows.rows(samples, self._embed, "Embedding")))

    def _embed(self, samples: list[Sample]) -> np.ndarray:
        backbone, pixels = self.backbone.to(self.device), Pixels(samples, self.preprocessing)

        def compute(images: torch.Tensor) -> list[torch.Tensor]:
            return [backbone(shrunk(images, self.shrink_to) if self.shrink_to else images)]

        # Ranks share this work through the cache, not through collectives.
        (features,) = whole_domain_pass(backbone, compute, pixels, self.device, alone=True)
        return features.numpy()
