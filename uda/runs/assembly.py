"""From settings to the objects that Lightning trains."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from uda.callbacks.storage import AtomicCheckpointIO
from uda.data import Domain, PairedDataModule, Preprocessing, Task, read_domain
from uda.data.checks import check_task
from uda.errors import UdaError
from uda.evaluation.embedding import FeatureCache
from uda.functional.schedules import derive_seed
from uda.methods import Method
from uda.networks import Backbone
from uda.runs.cluster import Placement
from uda.runs.hardware import automatic_precision
from uda.runs.settings import Settings


def load_task(settings: Settings) -> Task:
    dataset = settings.dataset
    arguments = dataset.model_extra or {}
    for name in ("source", "target", "root"):
        if isinstance(folder := arguments.get(name), str):
            _keep_outside(Path(folder), settings, is_domain=name != "root")
    task = dataset.load(settings.task)
    if dataset.target_test is not None:
        options = arguments.get("lists", {}).get("target_test", {})
        test = read_domain(dataset.target_test, "dataset.target_test", **options)
        task = replace(task, target_test=test)
    return check_task(task, settings.cache, dataset.skip_unreadable)


def content_order(domain: Domain) -> list[int]:
    """Rows by their images' hashes, since the order of class folders would betray target labels."""
    return sorted(range(len(domain)), key=lambda row: domain.samples[row].digest)


def build_backbone(settings: Settings, own: nn.Module | None = None) -> Backbone:
    torch.manual_seed(derive_seed(settings.seed, "backbone"))
    chosen, size = settings.backbone, settings.dataset.image_size
    if own is not None:
        return (
            own
            if isinstance(own, Backbone)
            else Backbone(own, frozen=chosen.frozen, image_size=size)
        )
    return Backbone.create(
        chosen.library,
        chosen.name,
        pretrained=chosen.pretrained,
        weights=chosen.weights,
        frozen=chosen.frozen,
        image_size=size,
    )


def build_data(
    settings: Settings, task: Task, backbone: Backbone, device: torch.device
) -> PairedDataModule:
    dataset = settings.dataset
    preprocessing = Preprocessing.for_crop(
        dataset.image_size,
        dataset.crop if not backbone.frozen else "center",
        backbone.mean,
        backbone.std,
    )
    features = (
        FeatureCache(backbone, preprocessing, settings.cache, device) if backbone.frozen else None
    )
    data = PairedDataModule(
        task.source.subset(content_order(task.source)),
        task.target.subset(content_order(task.target)),
        target_test=task.target_test,
        batch_size=dataset.batch_size,
        steps_per_epoch=dataset.steps_per_epoch,
        epoch_over=dataset.epoch_over,
        preprocessing=preprocessing,
        crop=dataset.crop,
        flip=dataset.flip,
        holdout=dataset.holdout,
        seed=settings.seed,
        features=features,
        cache_dir=settings.cache,
        cache_limit_gb=settings.cache_limit_gb,
        num_workers=dataset.num_workers,
    )
    if (
        settings.selection == "source_validation_accuracy"
        and "source_validation" not in data.splits
    ):
        raise UdaError(f"dataset.holdout={dataset.holdout} holds out no image. Raise it.")
    return data


def build_method(settings: Settings, backbone: Backbone, classes: int) -> Method:
    torch.manual_seed(derive_seed(settings.seed, "head"))
    if settings.trainer.compile and not backbone.frozen:
        backbone.network.compile()
    return settings.method.cls(backbone, classes, **settings.method.arguments, seed=settings.seed)


def build_trainer(
    settings: Settings,
    placement: Placement,
    steps_per_epoch: int,
    callbacks: list[Callback],
    loggers: list[Logger],
) -> Trainer:
    chosen, distributed = settings.trainer, placement.processes > 1
    on_gpu = placement.accelerator == "cuda"
    precision: Any = chosen.precision
    if precision == "auto":
        # Heads and small images are too light for half precision to repay its conversions.
        is_light = settings.backbone.frozen or settings.dataset.image_size < 64
        precision = "32-true" if is_light else automatic_precision(placement.accelerator)
    return Trainer(
        accelerator=placement.accelerator,
        devices=placement.devices if on_gpu else len(placement.devices),
        num_nodes=placement.nodes,
        # Training does not read batch norm's statistics, and whole-domain passes broadcast them.
        strategy=DDPStrategy(broadcast_buffers=False) if distributed else "auto",
        sync_batchnorm=distributed and on_gpu and not settings.backbone.frozen,
        plugins=[placement.environment, AtomicCheckpointIO()],
        precision=precision,
        benchmark=on_gpu or None,
        max_steps=chosen.max_steps or chosen.max_epochs * steps_per_epoch,
        max_epochs=-1,
        log_every_n_steps=chosen.log_every_n_steps,
        callbacks=callbacks,
        logger=loggers,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _keep_outside(folder: Path, settings: Settings, is_domain: bool) -> None:
    """A report's figures inside a domain would be read as its images by the next run."""
    folder = Path(os.path.abspath(folder.expanduser()))
    outputs = (
        {"run_dir": settings.run_dir} if settings.run_dir else {"runs_root": settings.runs_root}
    )
    for name, path in {"cache_dir": settings.cache_dir, **(outputs if is_domain else {})}.items():
        if path and path.is_relative_to(folder):
            raise UdaError(f"{name}={path} lies inside the dataset {folder}. Choose another place.")
