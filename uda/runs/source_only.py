"""The source-only model that a run is compared with."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn

from uda.data.batches.datamodule import Split
from uda.evaluation.metrics import measure
from uda.functional.schedules import derive_seed
from uda.methods import Method, SourceOnly


def train_source_only(method: Method, trainer: Trainer, given: nn.Module | None = None) -> Method:
    """On the run's own batches, and from its seed. It is short, so it keeps no checkpoint.

    The head of a model that stands in for the source is `given`, and needs no training.
    """
    torch.manual_seed(derive_seed(method.seed, "head"))
    plain = SourceOnly(method.backbone, method.num_classes, seed=method.seed)
    if not (given and plain.take_head(given)):
        trainer.fit(plain, datamodule=method.data)
    return plain


def compare(plain: Method, splits: Mapping[str, Split]) -> tuple[dict[str, Any], Tensor]:
    """The scores of `plain`, and its classes [n] for the target."""
    outputs_for = functools.cache(lambda split: plain.evaluate(splits[split].inputs))
    absent = dict.fromkeys(("target_accuracy", "source_validation_accuracy"))
    return absent | measure(splits, outputs_for), outputs_for("target").logits.argmax(dim=1)
