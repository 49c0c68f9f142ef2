"""A saved model's scores on labelled images."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from uda.data import Domain, Task, read_domain
from uda.data.images.faults import name_unreadable
from uda.data.labels.class_map import apply_class_map
from uda.data.labels.classes import match
from uda.errors import UdaError, some
from uda.evaluation import metrics
from uda.inference.load import load
from uda.inference.model import Model


def evaluate(
    checkpoint: str | Path | Model,
    images: Any,
    *,
    class_map: str | Path | None = None,
    skip_unreadable: bool = False,
    trust: str | Collection[str] = (),
    **reading: Any,
) -> dict[str, Any]:
    """What `uda evaluate` writes. `reading` holds options of `read_domain`."""
    domain = read_domain(images, role="evaluate", **reading)
    model = checkpoint if isinstance(checkpoint, Model) else load(checkpoint, trust=trust)
    file = Path(class_map).expanduser() if class_map else None
    return score(model, domain, file, skip_unreadable, reading.get("cache_dir"))


def score(
    model: Model,
    domain: Domain,
    class_map: Path | None = None,
    skip_unreadable: bool = False,
    cache_dir: Path | None = None,
) -> dict[str, Any]:
    """What evaluation.json holds. Images of a class that the model lacks are counted apart."""
    classes, given = model.classes, len(domain)
    if class_map:
        domain = apply_class_map(Task(None, domain), class_map).target
    domain = match(domain, model.known_classes, {}, model.has_unknown)
    domain = domain.subset(row for row, label in enumerate(domain.labels) if label in classes)
    if not domain:
        raise UdaError(
            f"No image of {domain.name} has a class of the model ({some(classes, 4)}). "
            "Give class folders or a list with labels, or rename the classes with class_map=FILE."
        )
    unreadable: list[str] = []
    results = list(model.predict(domain, on_unreadable=unreadable.append, cache_dir=cache_dir))
    name_unreadable(unreadable, skip_unreadable and bool(results))
    read = {result.path for result in results}
    labels = torch.tensor([classes.index(s.label or "") for s in domain.samples if s.path in read])
    predicted = torch.tensor([classes.index(result.prediction) for result in results])
    confidence = torch.tensor([result.confidence for result in results])
    confusion = metrics.confusion_matrix(F.one_hot(predicted, len(classes)), labels)
    sizes, recalls = confusion.sum(dim=1), metrics.class_accuracies(confusion)
    precisions = metrics.class_accuracies(confusion.T)
    scores = {
        "images": len(results),
        "images_not_scored": given - len(results),
        "accuracy": metrics.accuracy(confusion),
        "accuracy_interval": metrics.accuracy_interval(confusion),
        "mean_class_accuracy": float(recalls.nanmean()),
        "majority_accuracy": int(sizes.max()) / len(results),
        "calibration_error": metrics.calibration_error(confidence, predicted == labels),
        "classes": classes,
        "per_class": {
            name: {
                "images": int(size),
                "accuracy": _number(recall),
                "precision": _number(precision),
            }
            for name, size, recall, precision in zip(
                classes, sizes, recalls, precisions, strict=True
            )
        },
        "confusion_matrix": confusion.tolist(),
    }
    return scores | (
        metrics.unknown_scores(predicted, confusion, len(classes)) if model.has_unknown else {}
    )


def _number(value: torch.Tensor) -> float | None:
    return None if value.isnan() else float(value)
