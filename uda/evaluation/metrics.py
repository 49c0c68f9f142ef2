"""Everything that is measured on a model's outputs. Only here are target labels read."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from uda.data.batches.splits import UNLABELLED, Split
from uda.errors import Diverged
from uda.evaluation.scores import (
    cluster_ami,
    deep_embedded_validation,
    effective_classes,
    information_maximisation,
    soft_neighbourhood_density,
)
from uda.networks.heads import Outputs


def confusion_matrix(logits: Tensor, labels: Tensor) -> Tensor:
    """Counts [K, K] of true class by predicted class, over the labelled rows of [n, K]."""
    classes, cells = logits.shape[1], labels * logits.shape[1] + logits.argmax(dim=1)
    return cells[labels != UNLABELLED].bincount(minlength=classes**2).view(classes, classes)


def class_accuracies(confusion: Tensor) -> Tensor:
    """[K, K] → [K], NaN for a class with no image."""
    return confusion.diagonal().double() / confusion.sum(dim=1)


def accuracy(confusion: Tensor) -> float:
    return int(confusion.trace()) / int(confusion.sum())


def scored_split(splits: Mapping[str, Split]) -> str | None:
    """The split on which target accuracy is reported, if it has labels."""
    name = "target_test" if "target_test" in splits else "target"
    return name if (splits[name].labels != UNLABELLED).any() else None


def measure(
    splits: Mapping[str, Split], outputs_for: Callable[[str], Outputs], clusters: bool = True
) -> dict[str, float]:
    """Without `clusters`, it leaves out the one score that is slow."""
    target = outputs_for("target")
    if not torch.isfinite(target.logits.sum()):
        raise Diverged("the model's outputs")
    values = {
        "information_maximisation": information_maximisation(target.logits),
        **({"cluster_ami": cluster_ami(target.logits, target.features)} if clusters else {}),
        "effective_classes": effective_classes(target.logits),
    }
    if held := splits.get("source_validation"):
        confusion = confusion_matrix(outputs_for("source_validation").logits, held.labels)
        values["source_validation_accuracy"] = accuracy(confusion)
    if name := scored_split(splits):
        confusion = confusion_matrix(outputs_for(name).logits, splits[name].labels)
        values["target_accuracy"] = accuracy(confusion)
        values["target_mean_class_accuracy"] = float(class_accuracies(confusion).nanmean())
    return values


def closing_scores(
    splits: Mapping[str, Split], outputs_for: Callable[[str], Outputs], source: Outputs
) -> dict[str, float | None]:
    """The scores that only a finished model gets. `source` are its outputs on training images."""
    target, estimate = outputs_for("target"), None
    if held := splits.get("source_validation"):
        own = outputs_for("source_validation")
        is_wrong = own.logits.argmax(dim=1) != held.labels
        estimate = deep_embedded_validation(
            source.features, target.features, own.features, is_wrong
        )
    return {
        "soft_neighbourhood_density": soft_neighbourhood_density(target.logits),
        "deep_embedded_validation": estimate,
    }
