"""A frozen backbone's features, computed once per image and kept on disk."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uda.data.batches.inputs import Features, Pixels
from uda.data.batches.transforms import Preprocessing
from uda.data.cache import RowCache
from uda.data.domain import Sample
from uda.errors import UdaError
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.engines import Embedding
from uda.networks.backbones.weights import first_line
from uda.networks.committee import Pair, shrunk, side_by_side
from uda.networks.running import evaluation_mode, images_per_batch

log = logging.getLogger(__name__)

Embed = Callable[[Sequence[Sample]], Features]

MIN_COSINE = 0.96


def cached_features(
    backbone: Backbone, preprocessing: Preprocessing, cache_dir: Path, device: torch.device | str
) -> Embed:
    caches = _caches(backbone, preprocessing, cache_dir, device)
    if len(caches) == 1:
        return caches[0]
    return lambda samples: Features(side_by_side([cache(samples).features for cache in caches]))


def try_embedding(
    embedding: Embedding,
    probes: Sequence[Sample],
    backbone: Backbone,
    preprocessing: Preprocessing,
    cache_dir: Path,
    device: torch.device,
) -> None:
    """Give `backbone` this embedding if it stays close to float32 on `probes`, else float32."""

    def features(embedding: Embedding) -> list[Tensor]:
        backbone.embed_in(embedding)
        return [c(probes).features for c in _caches(backbone, preprocessing, cache_dir, device)]

    exact = features("float32")
    try:
        cosine = float(torch.cat(list(map(F.cosine_similarity, exact, features(embedding)))).min())
        problem = (
            None if cosine >= MIN_COSINE else f"its features stray, to a cosine of {cosine:.2f}"
        )
    except UdaError:
        raise
    except Exception as error:  # Converters fail in as many ways as networks can be written.
        problem = first_line(error)
    if problem:
        log.warning(f"The backbone cannot run in {embedding} ({problem}), so float32 is used.")
        backbone.embed_in("float32")


class View(NamedTuple):
    """What one network is shown of a square. Caches and predictions share it, to round alike."""

    backbone: Backbone
    preprocessing: Preprocessing
    shrink_to: int | None = None

    @torch.no_grad()
    def features(self, squares: Tensor) -> Tensor:
        """uint8 [b, resize, resize, 3] → [b, width]."""
        images = self.preprocessing(squares)
        with evaluation_mode(self.backbone):
            return self.backbone.infer(shrunk(images, self.shrink_to) if self.shrink_to else images)


def views_of(backbone: Backbone, preprocessing: Preprocessing) -> list[View]:
    if not isinstance(backbone, Pair):
        return [View(backbone, preprocessing)]
    (first, second), side = backbone.members, preprocessing.size
    centre = Preprocessing(first.image_size, preprocessing.resize, first.mean, first.std)
    whole = Preprocessing(side, preprocessing.resize, second.mean, second.std)
    return [View(first, centre), View(second, whole, second.image_size)]


def _caches(
    backbone: Backbone, preprocessing: Preprocessing, cache_dir: Path, device: torch.device | str
) -> list["FeatureCache"]:
    """The members of a pair are cached apart, so that other runs can share them."""
    views = views_of(backbone, preprocessing)
    caches = [FeatureCache(own, sizes, cache_dir, device, shrink) for own, sizes, shrink in views]
    caches[0].companion = caches[1] if len(caches) > 1 else None
    return caches


class FeatureCache:
    """Keyed by the image's content, the backbone's weights and embedding, and the preprocessing.

    A `companion` takes the same squares, and is filled from them while they are decoded anyway.
    """

    def __init__(
        self,
        backbone: Backbone,
        preprocessing: Preprocessing,
        cache_dir: Path,
        device: torch.device | str = "cpu",
        shrink_to: int | None = None,
    ) -> None:
        self.view, self.device = View(backbone, preprocessing, shrink_to), torch.device(device)
        self.companion: FeatureCache | None = None
        p = preprocessing
        key = f"{backbone.fingerprint()} {p.size} {p.resize} {p.mean} {p.std}"
        key += f" {shrink_to}" if shrink_to else ""
        name = f"v2-{hashlib.sha256(key.encode()).hexdigest()[:24]}-{backbone.embedding}"
        self.rows = RowCache(cache_dir / "features" / name, (backbone.width,), np.float32)

    def __call__(self, samples: Sequence[Sample]) -> Features:
        return Features(torch.from_numpy(self.rows.rows(samples, self._embed, "Embedding")))

    def of_squares(self, squares: Tensor) -> np.ndarray:
        self.view.backbone.to(self.device)
        return self.view.features(squares.to(self.device)).cpu().numpy()

    def _embed(self, samples: list[Sample]) -> np.ndarray:
        other = self.companion
        other = other if other and not any(sample in other.rows for sample in samples) else None
        own, others = [], []
        pixels = Pixels(samples, self.view.preprocessing)
        for squares in pixels.batches(images_per_batch(self.device)):
            own.append(self.of_squares(squares))
            others += [other.of_squares(squares)] if other else []
        if other:
            other.rows.write(samples, np.concatenate(others))
        return np.concatenate(own)
