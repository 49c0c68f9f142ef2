"""What a checkpoint and an ONNX export share: reading new images, and naming their classes."""

import itertools
import math
import os
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from uda.data import Domain, Sample, read_domain
from uda.data.images.decoding import Bands, Decoding, Range
from uda.data.images.faults import for_new_images
from uda.data.readers.feature_files import FeatureRow, read_as
from uda.data.readers.image_files import count_images, walk_images
from uda.data.readers.options import Reading
from uda.errors import UdaError
from uda.progress import progress_bar

RANGE_SAMPLE = 64
Self = TypeVar("Self", bound="Predictor")


class Prediction(NamedTuple):
    """`top` holds the likeliest classes with their probabilities, starting with `prediction`."""

    path: str
    prediction: str
    confidence: float
    top: list[tuple[str, float]]


class Scored(NamedTuple):
    """A batch's `probabilities` [b, K], and whether each is `like` the model's, if it knows."""

    paths: list[str]
    probabilities: np.ndarray
    like: list[bool] | list[None]


# Takes samples, and perhaps a function for the message of each that cannot be read.
Scorer = Callable[..., Iterator[Scored]]


class Images(NamedTuple):
    """`samples` starts a new pass over them, and `score` takes any of them."""

    samples: Callable[[], Iterator[Sample]]
    total: int
    score: Scorer


class Predictor:
    """It lies in `file`. `rule` is the accept rule that an audit has proved for it, if any."""

    file: Path
    classes: list[str]
    has_unknown: bool
    decoding: Decoding
    _range_is_set = False

    @property
    def rule(self) -> dict[str, Any] | None:
        raise NotImplementedError

    def scorer(self, total: int, cache_dir: str | Path | None) -> Scorer:
        raise NotImplementedError

    @property
    def known_classes(self) -> list[str]:
        return self.classes[:-1] if self.has_unknown else self.classes

    def decode_as(self: Self, pixel_range: Range | None = None, bands: Bands | None = None) -> Self:
        """Read new images with this range and these bands, in place of the stored ones."""
        if pixel_range:
            self._range_is_set = True
            self.decoding = replace(
                self.decoding, integer_range=pixel_range, float_range=pixel_range
            )
        if bands:
            self.decoding = replace(self.decoding, bands=tuple(bands), bands_of_any_image=True)
        return self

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
        batches = found.score(found.samples(), on_unreadable)
        predictions = (one for batch in batches for one in self.classify(batch, top_k))
        return _with_progress(predictions, found.total)

    def read(self, images: Any, **reading: Any) -> Images:
        """`images`, to be decoded as this model's were."""
        every, total = samples_of(images, reading)
        if self.decoding.histograms and isinstance(next(every(), None), FeatureRow):
            every = read_as(Domain("images", list(every())), self.decoding).samples.__iter__
        spread = list(itertools.islice(every(), 0, None, math.ceil(total / RANGE_SAMPLE) or 1))
        decoding = for_new_images(self.decoding, spread, self._range_is_set)
        return Images(
            lambda: (replace(sample, decoding=decoding) for sample in every()),
            total,
            self.scorer(total, reading.get("cache_dir")),
        )

    def classify(self, batch: Scored, top_k: int) -> list[Prediction]:
        tops = (
            [
                (self.classes[number], float(row[number]))
                for number in np.argsort(-row, kind="stable")[:top_k]
            ]
            for row in batch.probabilities
        )
        return [Prediction(path, *top[0], top) for path, top in zip(batch.paths, tops, strict=True)]


def open_model(file: str | Path, trust: str | Collection[str] = (), **options: Any) -> Predictor:
    """An ONNX export, with no torch, or else what `uda.load` takes, with its `options`."""
    if (file := Path(file).expanduser()).suffix.lower() == ".onnx":
        from uda.inference.exported import Exported

        return Exported(file)
    from uda.inference.load import load

    return load(file, trust=trust, **options)


def _with_progress(predictions: Iterator[Prediction], total: int) -> Iterator[Prediction]:
    with progress_bar("Predicting", total) as bar:
        for prediction in predictions:
            bar.update(1)
            yield prediction


def samples_of(images: Any, options: dict[str, Any]) -> tuple[Callable[[], Iterator[Sample]], int]:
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
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    if not isinstance(images, (np.ndarray, torch.Tensor) if torch else np.ndarray):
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
