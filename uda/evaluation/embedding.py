"""A frozen backbone's features, computed once per image and kept on disk."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from uda.data.cache import RowCache
from uda.data.domain import Sample
from uda.data.inputs import Features, Pixels
from uda.data.transforms import Preprocessing
from uda.evaluation.passes import whole_domain_pass
from uda.networks.backbones import Backbone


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
    ) -> None:
        self.backbone, self.preprocessing = backbone, preprocessing
        self.device = torch.device(device)
        p = preprocessing
        key = f"{backbone.fingerprint()} {p.size} {p.resize} {p.mean} {p.std}"
        folder = cache_dir / "features" / f"v1-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        self._rows = RowCache(folder, (backbone.width,), np.float32)

    def __call__(self, samples: Sequence[Sample]) -> Features:
        self._rows.fill(samples, self._embed, "Embedding")
        return Features(torch.from_numpy(np.stack([self._rows.read(s) for s in samples])))

    def _embed(self, samples: list[Sample]) -> np.ndarray:
        backbone, pixels = self.backbone.to(self.device), Pixels(samples, self.preprocessing)
        # Ranks share this work through the cache, not through collectives.
        (features,) = whole_domain_pass(
            backbone, lambda images: [backbone(images)], pixels, self.device, alone=True
        )
        return features.numpy()
