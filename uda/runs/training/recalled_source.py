"""A source recalled from a model, for a run that has no source images.

Its rows are drawn from the class statistics that the model stores. A class with none takes the
target images that the model's head is surest of instead. The run then goes on as any other.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import torch
from PIL import Image

from uda.data import Domain, Sample
from uda.data.batches.inputs import Features
from uda.data.domain import DIGEST_BYTES
from uda.features.cache import Embed
from uda.functional.schedules import derive_seed
from uda.functional.statistics import Statistics, draw_features
from uda.inference.model import Model

MAX_PER_CLASS = 60
DRAWN, BORROWED = 0, 1


@torch.no_grad()
def recalled_source(model: Model, target: Domain, embed: Embed) -> Domain:
    statistics, samples = model.statistics.get("backbone"), []
    device = next(model.head.buffers(), next(model.head.parameters(), torch.empty(0))).device
    logits = model.head(embed(target.samples).features.to(device)).logits.cpu()
    confidence, predicted = logits.log_softmax(dim=1).max(dim=1)
    surest = confidence.argsort(descending=True, stable=True)
    counts = dict(enumerate(statistics["counts"].tolist())) if statistics else {}
    for number, name in enumerate(model.known_classes):
        if count := min(counts.get(number, 0), MAX_PER_CLASS):
            samples += [_drawn(name, number, row) for row in range(count)]
        else:
            rows = surest[predicted[surest] == number].tolist()
            own = [target.samples[row] for row in rows[: (len(rows) + 1) // 2]]
            samples += [replace(sample, label=name, group=BORROWED) for sample in own]
    return Domain("model", samples)


def with_recall(embed: Embed, statistics: Statistics | None, classes: list[str]) -> Embed:
    """`embed`, which also knows the drawn rows of a recalled source."""

    def features(samples: Sequence[Sample]) -> Features:
        real = [sample for sample in samples if sample.load is not _no_image]
        embedded = iter(embed(real).features if real else ())
        rows = [
            draw_features(statistics, classes.index(sample.label or ""), derive_seed(sample.path))
            if statistics and sample.load is _no_image
            else next(embedded)
            for sample in samples
        ]
        return Features(torch.stack(rows))

    return features


def _drawn(name: str, number: int, row: int) -> Sample:
    path = f"recalled[{number}][{row}]"
    digest = hashlib.sha256(path.encode()).digest()[:DIGEST_BYTES]
    return Sample(path, name, _no_image, digest, DRAWN)


def _no_image() -> Image.Image:
    raise ValueError("a recalled row has features, and no image")
