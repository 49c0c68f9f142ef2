"""The images that a run's page shows, and small copies of them."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import Tensor

from uda.data import Sample
from uda.data.images.previews import jpeg, record_of
from uda.data.threads import map_in_threads
from uda.errors import some
from uda.messages import log

PER_END = 4
MAX_THUMBNAILS = 1000
MAX_GROUPS, PER_GROUP = 12, 8


def is_file(sample: Sample) -> bool:
    """As a row of a feature file is not, nor an item of a dataset."""
    return type(sample) is Sample and not sample.load


def thumbnails(samples: Sequence[Sample], side: int, now: bool) -> list[dict[str, Any]]:
    """A record of each. Unless they are wanted `now`, the page makes those of files itself."""
    records: list[dict[str, Any]] = [record_of(sample) | {"side": side} for sample in samples]
    rows = [row for row, sample in enumerate(samples) if now or not is_file(sample)]
    made = map_in_threads(partial(jpeg, side=side), [samples[row] for row in rows])
    for row, content in zip(rows, made, strict=True):
        records[row]["jpeg"] = base64.b64encode(content).decode()
    if lost := [record["path"] for record in records if record.get("jpeg") == ""]:
        log.warning(f"{some(lost, 3)} can no longer be read, so the report shows no picture.")
    return records


def extreme_rows(predictions: Tensor, confidence: Tensor, is_open: Tensor) -> list[int]:
    """For each class of `predictions` [n], the surest and least sure of the rows `is_open` [n]."""
    ranked, classes = confidence.argsort(descending=True, stable=True), predictions.unique()
    count = max(1, min(PER_END, MAX_THUMBNAILS // (2 * len(classes))))
    ranked, chosen = ranked[is_open[ranked]], []
    for number in classes.tolist():
        rows = ranked[predictions[ranked] == number].tolist()
        chosen += rows[:count] + rows[count:][-count:]
    return chosen


def look_alike_groups(features: Tensor) -> list[tuple[int, list[int]]]:
    """K-means on features [n, d]: each group's size and most typical rows, the largest first."""
    from sklearn.cluster import KMeans

    points = F.normalize(features).numpy()
    count = min(MAX_GROUPS, round(len(features.unique(dim=0)) ** 0.5 / 1.5))
    with threadpool_limits(1):
        means = KMeans(count, n_init=3, random_state=0).fit(points)
    order = means.transform(points).min(axis=1).argsort()
    groups = (order[means.labels_[order] == number] for number in range(count))
    return [
        (len(rows), rows[:PER_GROUP].tolist()) for rows in sorted(groups, key=len, reverse=True)
    ]
