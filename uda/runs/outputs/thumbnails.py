"""Small copies of target images, for the report."""

import base64
import io
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from PIL import Image
from threadpoolctl import threadpool_limits
from torch import Tensor

from uda.data import Domain, Sample
from uda.data.threads import map_in_threads

log = logging.getLogger(__name__)

SIDE = 80
PER_END = 4
MAX_THUMBNAILS = 1000
MAX_GROUPS, PER_GROUP = 12, 8


def thumbnails(samples: Sequence[Sample], side: int = SIDE) -> list[dict[str, Any]]:
    jpegs = map_in_threads(partial(_base64_jpeg, side=side), samples)
    return [{"path": s.path, "jpeg": jpeg} for s, jpeg in zip(samples, jpegs, strict=True)]


def extreme_examples(
    target: Domain, predictions: Tensor, trust: Tensor, classes: int
) -> list[dict[str, Any]]:
    """For each predicted class, the images at either end of `trust` [n], most trusted first."""
    count = max(1, min(PER_END, MAX_THUMBNAILS // (2 * classes)))
    ranked, chosen = trust.argsort(descending=True, stable=True), []
    for number in predictions.unique().tolist():
        rows = ranked[predictions[ranked] == number].tolist()
        top = min(count, (len(rows) + 1) // 2)
        chosen += [(number, "most", row) for row in rows[:top]]
        chosen += [(number, "least", row) for row in rows[top:][-count:]]
    images = thumbnails([target.samples[row] for *_, row in chosen])
    return [
        image | {"class": number, "end": end, "trust": float(trust[row])}
        for (number, end, row), image in zip(chosen, images, strict=True)
    ]


def look_alike_groups(images: Domain, features: Tensor) -> list[dict[str, Any]]:
    """K-means on features [n, d]: each group's size and most typical images, the largest first."""
    from sklearn.cluster import KMeans

    points = F.normalize(features).numpy()
    count = min(MAX_GROUPS, round(len(features.unique(dim=0)) ** 0.5 / 1.5))
    with threadpool_limits(1):
        means = KMeans(count, n_init=3, random_state=0).fit(points)
    order = means.transform(points).min(axis=1).argsort()
    groups = (order[means.labels_[order] == number] for number in range(count))
    return [
        {"size": len(rows), "examples": thumbnails(images.subset(rows[:PER_GROUP]).samples)}
        for rows in sorted(groups, key=len, reverse=True)
    ]


def _base64_jpeg(sample: Sample, side: int) -> str:
    buffer = io.BytesIO()
    try:
        image = sample.open(at_least=side)
    except Exception:  # A trained model is not to be lost for want of a picture.
        log.warning(f"{sample.path} can no longer be read, so the report shows it as grey.")
        image = Image.new("RGB", (side, side), "grey")
    image.thumbnail((side, side))
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
