"""The source-only model that a run is compared with."""

import torch
from lightning import Trainer
from torch import nn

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
