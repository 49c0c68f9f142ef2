"""Small copies of the most and least trusted target images, for the report."""

import base64
import io
from typing import Any

from torch import Tensor

from uda.data import Domain, Sample
from uda.data.inputs import map_in_threads

SIDE = 80
PER_END = 4
MAX_THUMBNAILS = 1000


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
    samples = [target.samples[row] for *_, row in chosen]
    return [
        {"class": number, "end": end, "path": sample.path, "trust": float(trust[row]), "jpeg": jpeg}
        for (number, end, row), sample, jpeg in zip(
            chosen, samples, map_in_threads(_base64_jpeg, samples), strict=True
        )
    ]


def _base64_jpeg(sample: Sample) -> str:
    image, buffer = sample.open(at_least=SIDE).copy(), io.BytesIO()
    image.thumbnail((SIDE, SIDE))
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
