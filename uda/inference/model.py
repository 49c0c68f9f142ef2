"""A trained model on new images, from its checkpoint alone."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from uda.data import Domain, Preprocessing, Sample, read_domain
from uda.data.images.decoding import Bands, Decoding, Range
from uda.data.images.faults import for_new_images, known_facts
from uda.data.readers.image_files import count_images, walk_images
from uda.data.readers.options import Reading
from uda.errors import UdaError
from uda.features.embedder import Embedder
from uda.features.views import views_of
from uda.functional.statistics import Statistics
from uda.inference.embedding import embed
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.engines import native_embeddings
from uda.networks.calibration import Calibration
from uda.networks.running import images_per_batch
from uda.networks.saved_model import SavedModel
from uda.progress import progress_bar
from uda.storage.cache_space import CacheSpace, default_cache_dir

RANGE_SAMPLE = 64


class Prediction(NamedTuple):
    """`top` holds the likeliest classes with their probabilities, starting with `prediction`."""

    path: str
    prediction: str
    confidence: float
    top: list[tuple[str, float]]


class Images(NamedTuple):
    """`samples` starts a new pass over them. `features` is `Embedder.stream`, for any of them."""

    samples: Callable[[], Iterator[Sample]]
    total: int
    features: Callable[..., Iterator[tuple[list[str], torch.Tensor]]]


class Model(nn.Module):
    """Normalised images [b, 3, size, size] → class probabilities [b, K].

    `saved` is the rest of its checkpoint: the classes, and how images are read and prepared.
    """

    def __init__(self, backbone: Backbone, head: nn.Module, saved: SavedModel) -> None:
        super().__init__()
        self.backbone, self.head, self.saved, stored = backbone, head, saved, saved.stored
        self.classes: list[str] = stored["classes"]
        self.has_unknown: bool = stored.get("has_unknown", False)
        self.preprocessing = Preprocessing(**stored["preprocessing"])
        self.decoding, self._range_is_set = Decoding(**stored["decoding"]), False
        self.calibration = Calibration(**stored["calibration"]) if "calibration" in stored else None
        self.statistics: dict[str, Statistics] = stored.get("statistics", {})
        self.learnt_from: dict[str, Any] | None = stored.get("learnt_from")

    @property
    def known_classes(self) -> list[str]:
        return self.classes[:-1] if self.has_unknown else self.classes

    def decode_as(self, pixel_range: Range | None = None, bands: Bands | None = None) -> "Model":
        """Read new images with this range and these bands, in place of the stored ones."""
        if pixel_range:
            self._range_is_set = True
            self.decoding = replace(
                self.decoding, integer_range=pixel_range, float_range=pixel_range
            )
        if bands:
            self.decoding = replace(self.decoding, bands=tuple(bands), bands_of_any_image=True)
        return self

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self._probabilities(self.backbone(images))

    def _probabilities(self, features: torch.Tensor) -> torch.Tensor:
        logits = self.head(features).logits
        return self.calibration(features, logits) if self.calibration else logits.softmax(dim=1)

    def predict(
        self,
        images: Any,
        top_k: int = 1,
        on_unreadable: Callable[[str], None] | None = None,
        *,
        cache_dir: str | Path | None = None,
        **reading: Any,
    ) -> Iterator[Prediction]:
        """Predictions in input order, a batch at a time.

        `images` is a folder, a list file, a dataset, or one image. An unreadable file raises,
        unless `on_unreadable` is there to take its message. `reading` is for `read_domain`.
        """
        if top_k < 1:
            raise UdaError(f"top_k={top_k}: choose 1 to {len(self.classes)}.")
        found = self.read(images, cache_dir=cache_dir, **reading)
        batches = found.features(found.samples(), on_unreadable)
        predictions = (one for batch in batches for one in self.classify(*batch, top_k))
        return _with_progress(predictions, found.total)

    def embed(
        self,
        images: Any,
        output: str | Path | None = None,
        *,
        cache_dir: str | Path | None = None,
        cache_limit_gb: float = math.inf,
        skip_unreadable: bool = False,
        **reading: Any,
    ) -> np.ndarray:
        """The backbone's features [n, width] in input order. `output` gets a feature file."""
        if isinstance(images, str | os.PathLike):
            domain = read_domain(images, cache_dir=cache_dir, **reading)
        else:
            domain = Domain("images", list(_samples(images, reading)[0]()))
        how = self.decoding, self._range_is_set, skip_unreadable, Path(output) if output else None
        return embed(domain, self._embedder(cache_dir, cache_limit_gb), *how)

    def read(self, images: Any, **reading: Any) -> Images:
        """`images`, to be decoded as this model's were."""
        every, total = _samples(images, reading)
        spread = list(itertools.islice(every(), 0, None, math.ceil(total / RANGE_SAMPLE) or 1))
        decoding = for_new_images(self.decoding, spread, self._range_is_set)
        embedder = self._embedder(reading.get("cache_dir"))
        # A few images are embedded sooner than a large cache is opened.
        is_worth_it = self.backbone.frozen and total >= images_per_batch(embedder.device)
        facts = known_facts(self.decoding, embedder.space.folder) if is_worth_it else None
        return Images(
            lambda: (replace(sample, decoding=decoding) for sample in every()),
            total,
            partial(embedder.stream, facts=facts),
        )

    def _embedder(self, cache_dir: str | Path | None, limit_gb: float = math.inf) -> Embedder:
        """On its device, in an embedding that the device has."""
        device = next(self.parameters()).device
        if self.backbone.embedding not in native_embeddings(device):
            self.backbone.embed_in("float32")
        space = CacheSpace(cache_dir or default_cache_dir(), limit_gb)
        return Embedder(views_of(self.backbone, self.preprocessing), space, device)

    @torch.no_grad()
    def classify(self, paths: list[str], features: torch.Tensor, top_k: int) -> list[Prediction]:
        probabilities = self._probabilities(features)
        values, numbers = probabilities.topk(min(top_k, len(self.classes)), dim=1)
        tops = (
            [(self.classes[number], value) for number, value in zip(*row, strict=True)]
            for row in zip(numbers.tolist(), values.tolist(), strict=True)
        )
        return [Prediction(path, *top[0], top) for path, top in zip(paths, tops, strict=True)]


def _with_progress(predictions: Iterator[Prediction], total: int) -> Iterator[Prediction]:
    with progress_bar("Predicting", total) as bar:
        for prediction in predictions:
            bar.update(1)
            yield prediction


def _samples(images: Any, options: dict[str, Any]) -> tuple[Callable[[], Iterator[Sample]], int]:
    """A folder is walked anew for each pass, so that its paths are never all held."""
    reading = Reading(role="predict").given(options)
    if isinstance(images, str | Path) and os.path.isdir(folder := os.path.expanduser(images)):
        folder = os.path.abspath(folder)
        if not reading.split and (count := count_images(folder, reading)):
            return lambda: map(Sample, walk_images(folder, reading)), count
    if isinstance(images, list | tuple) and all(isinstance(i, str | Path) for i in images):
        images = Domain("images", [Sample(os.fspath(path)) for path in images])
    images = [images] if _is_one_image(images) else images
    domain = read_domain(images, role="predict", **options)
    return lambda: iter(domain.samples), len(domain)


def _is_one_image(images: Any) -> bool:
    """An array [h, w] or [h, w, c], or a tensor [h, w] or [c, h, w]. More axes are a batch."""
    if not isinstance(images, np.ndarray | torch.Tensor):
        return isinstance(images, Image.Image)
    if images.ndim != 3:
        return images.ndim == 2
    channels = images.shape[-1 if isinstance(images, np.ndarray) else 0]
    if channels > 4:
        raise UdaError(
            f"An image is an array [H, W, C] or a tensor [C, H, W], and {list(images.shape)} has "
            f"{channels} channels. Give a list of grey images, or [image] for one of many bands."
        )
    return True
