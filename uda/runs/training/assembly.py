"""From groups of settings to the batches and the method."""

from pathlib import Path

import torch

from uda.data import PairedDataModule, Preprocessing, Task
from uda.errors import UdaError
from uda.features.cache import Embed
from uda.functional.schedules import derive_seed
from uda.inference.model import Model
from uda.messages import log
from uda.methods import Method
from uda.networks import Backbone
from uda.runs.config.groups import BackboneSettings, DatasetSettings
from uda.runs.config.methods import MethodSettings

MANY_CLASSES, MIN_SHOWN_PER_CLASS = 400, 75


def add_adapters(backbone: Backbone, chosen: BackboneSettings, seed: int) -> None:
    if chosen.adapter:
        torch.manual_seed(derive_seed(seed, "adapters"))
        backbone.add_adapters(chosen.adapter_rank)


def build_data(
    dataset: DatasetSettings,
    task: Task,
    preprocessing: Preprocessing,
    features: Embed | None,
    seed: int,
    cache_dir: Path,
    cache_limit_gb: float,
) -> PairedDataModule:
    return PairedDataModule(
        task.source,
        task.target,
        target_test=task.target_test,
        target_labelled=task.target_labelled,
        classes=task.classes,
        has_unknown=bool(dataset.unknown),
        batch_size=dataset.batch_size or 0,
        steps_per_epoch=dataset.steps_per_epoch,
        epoch_over=dataset.epoch_over or "larger",
        preprocessing=preprocessing,
        crop=dataset.crop,
        flip=dataset.flip,
        augment=dataset.augmentation(),
        holdout=dataset.holdout if dataset.has_source else 0,
        seed=seed,
        features=features,
        cache_dir=cache_dir,
        cache_limit_gb=cache_limit_gb,
        num_workers=dataset.num_workers,
    )


def build_method(
    chosen: MethodSettings,
    backbone: Backbone,
    classes: list[str],
    seed: int,
    start: Model | None = None,
) -> Method:
    """`start` gives its head too, where that has the same classes and layers."""
    torch.manual_seed(derive_seed(seed, "head"))
    method = chosen.cls(backbone, len(classes), **chosen.arguments, seed=seed)
    if start and not (start.classes == classes and method.take_head(start.head)):
        log.info(
            "The model to start from has other classes or layers, so only its backbone is kept."
        )
    return method


def warn_if_too_short(data: PairedDataModule, steps: int) -> None:
    shown = steps * data.batch_size // len(data.classes)
    if len(data.classes) > MANY_CLASSES and shown < MIN_SHOWN_PER_CLASS:
        log.warning(
            f"This run shows each of the {len(data.classes):,} classes only about {shown} times, "
            "which is too few to learn them. Raise trainer.max_epochs, or use method=recipe."
        )


def require_hold_out(data: PairedDataModule, share: float) -> None:
    if "source_validation" not in data.splits:
        raise UdaError(f"dataset.holdout={share} holds out no image. Raise it.")
