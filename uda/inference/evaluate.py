"""A saved model's scores on labelled images, by itself or against another. It needs no torch."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uda.data import Domain, Task, read_domain
from uda.data.images.faults import name_unreadable
from uda.data.labels.class_map import apply_class_map
from uda.data.labels.classes import match
from uda.errors import UdaError, some
from uda.evaluation.unknown import unknown_scores
from uda.inference.predictor import Predictor, open_model
from uda.messages import quietly

BINS, Z = 10, 1.959964


class Judged(NamedTuple):
    path: str
    label: str
    prediction: str
    confidence: float


def evaluate(
    checkpoint: str | Path | Predictor,
    images: Any,
    *,
    against: str | Path | Predictor | None = None,
    class_map: str | Path | None = None,
    skip_unreadable: bool = False,
    trust: str | Collection[str] = (),
    **reading: Any,
) -> dict[str, Any]:
    """What `uda evaluate` writes. Images of a class that the model lacks are counted apart.

    `against` is an older model, and adds the `changed` images. `reading` is for `read_domain`.
    """
    domain = read_domain(images, role="evaluate", **reading)
    if class_map:
        domain = apply_class_map(Task(None, domain), Path(class_map).expanduser()).target
    model, *older = (
        own if isinstance(own, Predictor) else open_model(own, trust)
        for own in filter(None, (checkpoint, against))
    )
    labelled = match(domain, model.known_classes, {}, model.has_unknown)
    labelled = labelled.subset(n for n, name in enumerate(labelled.labels) if name in model.classes)
    if not labelled:
        raise UdaError(
            f"No image of {domain.name} has a class of the model ({some(model.classes, 4)}). "
            "Give class folders or a list with labels, or rename the classes with class_map=FILE."
        )
    rows = _judged(model, labelled, skip_unreadable, reading.get("cache_dir"))
    scores = {"images": len(rows), "images_not_scored": len(domain) - len(rows)}
    scores |= _scores(model, rows)
    for old in older:
        with quietly():
            scores |= _against(scores, rows, _judged(old, labelled, True, reading.get("cache_dir")))
    return scores


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten bins: [n], [n] → 0 to 1."""
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def paired_interval(gained: int, lost: int, count: int) -> list[float]:
    """Agresti and Min's 95% interval for the difference of two shares of the same images."""
    total, changed = count + 2, gained + lost + 1
    middle = (gained - lost) / total
    half = Z * math.sqrt(changed - (gained - lost) ** 2 / total) / total
    return [max(middle - half, -1), min(middle + half, 1)]


def _judged(model: Predictor, domain: Domain, may_skip: bool, cache_dir: Any) -> list[Judged]:
    unreadable: list[str] = []
    results = list(model.predict(domain, on_unreadable=unreadable.append, cache_dir=cache_dir))
    name_unreadable(unreadable, may_skip and bool(results))
    read = {result.path for result in results}
    samples = (sample for sample in domain.samples if sample.path in read)
    return [Judged(s.path, s.label or "", *r[1:3]) for s, r in zip(samples, results, strict=True)]


def _scores(model: Predictor, rows: list[Judged]) -> dict[str, Any]:
    from scipy.stats import binomtest

    numbers = {name: number for number, name in enumerate(model.classes)}
    labels, predicted = np.array([[numbers[r.label], numbers[r.prediction]] for r in rows]).T
    np.add.at(confusion := np.zeros((len(numbers),) * 2, int), (labels, predicted), 1)
    sizes, said, hits = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
    recalls, is_right = hits[sizes > 0] / sizes[sizes > 0], predicted == labels
    interval = binomtest(int(hits.sum()), len(rows)).proportion_ci(method="wilson")
    scores = {
        "accuracy": float(is_right.mean()),
        "accuracy_interval": list(map(float, interval)),
        "mean_class_accuracy": float(recalls.mean()),
        "majority_accuracy": int(sizes.max()) / len(rows),
        "calibration_error": calibration_error(np.array([r.confidence for r in rows]), is_right),
        "classes": model.classes,
        "per_class": {
            name: {
                "images": size,
                "accuracy": hit / size if size else None,
                "precision": hit / named if named else None,
            }
            for name, size, named, hit in zip(
                numbers, sizes.tolist(), said.tolist(), hits.tolist(), strict=True
            )
        },
        "confusion_matrix": confusion.tolist(),
    }
    if model.has_unknown:
        scores |= unknown_scores(int(said[-1]) / len(rows), confusion)
    return scores


def _against(scores: dict[str, Any], new: list[Judged], old: list[Judged]) -> dict[str, Any]:
    """On the images that the new model is scored on. A class that the old one lacks is its loss."""
    before = {row.path: row.prediction for row in old}
    gains = np.array([int(r.prediction == r.label) - (before.get(r.path) == r.label) for r in new])
    labels, changed = (
        np.array([row.label for row in new]),
        (row for row in new if before.get(row.path) != row.prediction),
    )
    return {
        "difference": float(gains.mean()),
        "difference_interval": paired_interval(
            int((gains > 0).sum()), int((gains < 0).sum()), len(new)
        ),
        "per_class": {
            name: own
            | {"difference": float(gains[labels == name].mean()) if own["images"] else None}
            for name, own in scores["per_class"].items()
        },
        "changed": [
            [row.path, row.label, before.get(row.path, ""), row.prediction] for row in changed
        ],
    }
