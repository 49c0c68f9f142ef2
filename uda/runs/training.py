"""One run: settings → domains → paired batches → method → run folder."""

import logging
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from uda.callbacks import Evaluation
from uda.callbacks.checkpoints import Checkpoints
from uda.callbacks.history import History
from uda.callbacks.progress import Progress
from uda.data import Task
from uda.data.classes import class_names
from uda.errors import UdaError
from uda.evaluation.records import RunFiles, read_json
from uda.networks import Backbone
from uda.runs import assembly
from uda.runs.cluster import Placement, place
from uda.runs.comparison import train_source_only
from uda.runs.finishing import finish
from uda.runs.folder import RunFolder
from uda.runs.identity import identify
from uda.runs.settings import Settings
from uda.runs.tracking import tracking

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run. `skipped` says that an earlier call had finished it already."""

    folder: Path
    skipped: bool = False

    @property
    def result(self) -> dict[str, Any]:
        return read_json(RunFiles(self.folder).result)

    @property
    def checkpoint(self) -> Path:
        return RunFiles(self.folder).model


def train(settings: Settings, own_backbone: nn.Module | None = None) -> Run:
    """Start, resume or skip the run that `settings` describe. Under DDP, every rank calls this."""
    placement = place(settings.trainer)
    if placement.processes > 1 and not placement.launched:
        raise UdaError("Several devices need a process each: use `uda train`, or torchrun.")
    task = assembly.load_task(settings)
    classes = len(class_names(task.source))
    settings.method.cls.check_fits(settings.method.arguments, classes, settings.dataset.batch_size)
    backbone = None if own_backbone is None else assembly.build_backbone(settings, own_backbone)
    identity = identify(settings, task, backbone.fingerprint() if backbone else None)
    folder = RunFolder(
        settings, identity, settings.task or f"{task.source.name}-{task.target.name}"
    )
    folder.refuse_another_run()
    if folder.result.exists():
        return Run(folder.path, skipped=True)
    backbone = backbone or assembly.build_backbone(settings)
    with folder.claimed() if placement.is_first else nullcontext(), quiet_lightning():
        if folder.result.exists():
            return Run(folder.path, skipped=True)
        _fit(settings, task, backbone, folder, placement)
    return Run(folder.path)


def _fit(
    settings: Settings, task: Task, backbone: Backbone, folder: RunFolder, placement: Placement
) -> None:
    started, resume_point = time.monotonic(), folder.resume_point()
    log.info(f"{'Resuming' if resume_point else 'Training'} in {folder.path}")
    config = _stored_config(settings)
    if placement.is_first:
        folder.begin(config)
    data = assembly.build_data(settings, task, backbone, placement.device)
    method = assembly.build_method(settings, backbone, len(data.classes))
    history, evaluation = History(), Evaluation(settings.selection)
    checkpoints = Checkpoints(
        folder.last,
        seconds=60 * settings.trainer.checkpoint_minutes,
        identity=folder.identity,
        after_save=lambda: history.write(folder.metrics) if placement.is_first else None,
    )
    with tracking(folder, config, method.title, enabled=placement.is_first) as tracker:
        loggers: list[Logger] = [history, tracker] if tracker else [history]
        callbacks = [history, evaluation, checkpoints, Progress()]
        trainer = assembly.build_trainer(
            settings, placement, data.steps_per_epoch, callbacks, loggers
        )
        trainer.fit(method, datamodule=data, ckpt_path=resume_point, weights_only=True)
        plain = None
        if settings.compare_with_source_only:
            plain = train_source_only(settings, method, placement)
        method.to(placement.device)
        finish(method, plain, task, folder, history, evaluation, tracker, started)


def _stored_config(settings: Settings) -> dict[str, Any]:
    """Plain data with absolute paths. Where this run was kept is no part of repeating it."""
    places = {"root", "source", "target", "target_test"}
    config = settings.model_dump(
        mode="json", by_alias=True, exclude={"dataset": places}, fallback=repr
    )
    for name in sorted(places & settings.dataset.model_fields_set):
        if (value := getattr(settings.dataset, name)) is None:
            config["dataset"][name] = None
        elif not isinstance(value, str):
            config["dataset"][name] = f"<{type(value).__name__}>"
        else:
            config["dataset"][name] = os.path.abspath(os.path.expanduser(value))
    return config | {"run_dir": None, "ckpt_path": None}


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Its tips and banners would bury the run's own few lines."""
    names = "lightning.pytorch", "lightning.pytorch.utilities.rank_zero", "lightning.fabric"
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*in eval mode")  # A frozen backbone is meant to be.
            warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's use of torch, not ours.
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
