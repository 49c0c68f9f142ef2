"""One run: settings → domains → paired batches → method → run folder."""

import logging
import signal
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from uda.callbacks import Evaluation
from uda.callbacks.checkpoints import Checkpoints
from uda.callbacks.history import History
from uda.callbacks.progress import Progress
from uda.callbacks.stopping import StopOnSignal
from uda.data import PairedDataModule, Preprocessing, Task
from uda.errors import Stopped, UdaError
from uda.features.cache import cached_features
from uda.features.precision import choose_embedding
from uda.inference.model import Model, load
from uda.networks import Backbone
from uda.runs import assembly
from uda.runs.concluding import conclude
from uda.runs.config.identity import as_begun
from uda.runs.config.settings import Settings
from uda.runs.devices import Placement, place
from uda.runs.folder import RunFolder
from uda.runs.lookup import find_run
from uda.runs.recall import recalled_source, with_recall
from uda.runs.repair import follow_moved_images, is_whole, set_damage_aside
from uda.runs.results import finish
from uda.runs.second_opinion import second_opinion
from uda.runs.source_only import train_source_only
from uda.runs.trainer import build_trainer
from uda.runs.wandb import Figures, tracking
from uda.storage.run_files import RunFiles, read_json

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


def train(
    settings: Settings, own_backbone: nn.Module | None = None, figures: Figures | None = None
) -> Run:
    """Start, resume or skip the run that `settings` describe. Under DDP, every rank calls this.

    `figures` draws a finished folder, for W&B.
    """
    placement = place(settings.trainer)
    if placement.processes > 1 and not placement.launched:
        raise UdaError("Several devices need a process each: use `uda train`, or torchrun.")
    start = None
    if settings.start_from:
        start = load(settings.start_from, backbone=own_backbone, embedding="float32")
        settings = _starting_from(start, settings)
        if not start.backbone.frozen:  # Its library's weights can no longer stand in for it.
            start.backbone.origin["is_tuned"] = True
        start.backbone.merge_adapters()
        start.backbone.set_frozen(settings.backbone.frozen)
    dataset, method = settings.dataset, settings.method
    build = partial(assembly.build_backbone, settings.backbone, dataset.image_size, settings.seed)
    backbone = start.backbone if start else None if own_backbone is None else build(own_backbone)
    task, name, folder = find_run(settings, start, backbone.fingerprint() if backbone else None)
    method.cls.check_fits(method.arguments, len(task.classes or ()), dataset.batch_size)
    folder.refuse_another_run()
    if is_whole(folder):
        if placement.is_first:
            follow_moved_images(folder, task.target, as_begun(settings, folder.identity).stored())
        return Run(folder.path, skipped=True)
    if settings.ckpt_path:
        folder.resume_point(settings.ckpt_path)  # Takes over the identity that it began with.
    backbone = backbone or build(format_1="format_version" not in folder.identity)
    with folder.claimed() if placement.is_first else nullcontext(), quiet_lightning():
        if is_whole(folder):
            return Run(folder.path, skipped=True)
        if placement.is_first:
            set_damage_aside(folder)
        try:
            _Job(settings, task, name, backbone, start, folder, placement).run(figures)
        except SIGTERMException:  # Lightning's way to stop, which would exit 0.
            raise Stopped(signal.SIGTERM) from None
    return Run(folder.path)


def _starting_from(start: Model, settings: Settings) -> Settings:
    """The backbone and its preprocessing are the model's, whatever the settings name."""
    origin, sizes = start.backbone.origin, start.preprocessing
    crop = settings.dataset.crop
    crop = "whole" if sizes.resize == sizes.size else "center" if crop == "whole" else crop
    named = {"label": origin["name"], "name": origin["name"], "weights": None, "second": None}
    backbone = settings.backbone.model_copy(update=named)
    dataset = settings.dataset.model_copy(update={"image_size": sizes.size, "crop": crop})
    return settings.model_copy(update={"backbone": backbone, "dataset": dataset})


@dataclass
class _Job:
    """A run that has its folder to itself."""

    settings: Settings
    task: Task
    name: str
    backbone: Backbone
    start: Model | None
    folder: RunFolder
    placement: Placement

    def run(self, figures: Figures | None) -> None:
        started, folder, is_first = time.monotonic(), self.folder, self.placement.is_first
        resume_point = folder.resume_point(self.settings.ckpt_path)
        log.info(f"{'Resuming' if resume_point else 'Training'} in {folder.path}")
        self.settings = settings = as_begun(self.settings, folder.identity)
        config = settings.stored()
        if is_first:
            folder.begin(config)
        data = self._data(resume_point)
        assembly.add_adapters(self.backbone, settings.backbone, settings.seed)
        if settings.trainer.compile and not settings.backbone.is_cached:
            self.backbone.network.compile()
        method = assembly.build_method(
            settings.method, self.backbone, data.classes, settings.seed, self.start
        )
        history, evaluation = History(), Evaluation(settings.selection)
        checkpoints = Checkpoints(
            folder.last,
            seconds=60 * settings.trainer.checkpoint_minutes,
            identity=folder.identity,
            after_save=lambda: history.write(folder.metrics) if is_first else None,
        )
        shown = config | {"task": self.name, "title": method.title}
        with tracking(settings.logger if is_first else None, folder.path, shown) as tracker:
            loggers: list[Logger] = [history, tracker] if tracker else [history]
            trainer = self._trainer(data, [history, evaluation, checkpoints], loggers)
            assembly.warn_if_too_short(data, trainer.max_steps)
            trainer.fit(method, datamodule=data, ckpt_path=resume_point, weights_only=True)
            plain, recalled, device = None, self._recalled, self.placement.device
            if settings.compare_with_source_only and "source" in data.splits:
                given = recalled.head if recalled else None
                plain = train_source_only(method, self._trainer(data, [StopOnSignal()]), given).to(
                    device
                )
            method.to(device)
            method.load_state_dict(evaluation.best_weights, strict=False)
            self.backbone.merge_adapters()
            described = self._description() | {
                "selected_step": evaluation.best_step or trainer.global_step
            }
            chosen, cache = settings.second_opinion, settings.cache
            how = recalled, cache, device, self.backbone.embedding
            consult = partial(second_opinion, chosen, *how) if chosen else None
            found = conclude(method, plain, recalled, settings.estimate, consult)
            finish(method, plain, found, self.task.target, folder, history, described, started)
            if tracker:
                tracker.summarise(Run(folder.path).result, figures)

    @property
    def _recalled(self) -> Model | None:
        """The model that stands in for the source, if there are no source images."""
        return None if self.task.source else self.start

    def _data(self, resume_point: Path | None) -> PairedDataModule:
        settings, backbone, dataset = self.settings, self.backbone, self.settings.dataset
        is_cached = settings.backbone.is_cached
        # Format 1 took the centre of a frozen run's images, whatever its settings said.
        crop = "center" if is_cached and settings.format_version == 1 else dataset.crop
        sizes = Preprocessing.for_crop(dataset.image_size, crop, backbone.mean, backbone.std)
        cache, device = settings.cache, self.placement.device
        if is_cached:
            wanted = "float32" if settings.format_version == 1 else settings.embedding
            choose_embedding(wanted, cache, self.task, backbone, sizes, device, resume_point)
        features = cached_features(backbone, sizes, cache, device) if is_cached else None
        task = self.task
        if features and (model := self._recalled):
            task = replace(task, source=recalled_source(model, task.target, features))
            features = with_recall(features, model.statistics.get("backbone"), model.classes)
            dataset = dataset.model_copy(update={"holdout": 0})
        data = assembly.build_data(
            dataset, task, sizes, features, settings.seed, cache, settings.cache_limit_gb
        )
        if settings.selection == "source_validation_accuracy":
            assembly.require_hold_out(data, dataset.holdout)
        return data

    def _trainer(
        self,
        data: PairedDataModule,
        callbacks: Sequence[Callback] = (),
        loggers: Sequence[Logger] = (),
    ) -> Trainer:
        return build_trainer(
            self.settings.trainer,
            self.placement,
            data.steps_per_epoch,
            [*callbacks, Progress()],
            loggers,
            is_light=self.settings.backbone.is_cached or self.settings.dataset.image_size < 64,
            trains_backbone=not self.backbone.frozen,
        )

    def _description(self) -> dict[str, Any]:
        return {
            "method": self.settings.method.name,
            "dataset": self.settings.dataset.name,
            "protocol": self.settings.dataset.protocol_name,
            "task": self.name,
            "seed": self.settings.seed,
            "backbone": self.settings.backbone.label,
            "adapter": self.settings.backbone.adapter,
            "selection": self.settings.selection,
            "method_defaults": self.settings.method.defaults,
        }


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
            warnings.filterwarnings("ignore", ".*`broadcast_buffers`")  # Older torch has no other.
            warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's use of torch, not ours.
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
