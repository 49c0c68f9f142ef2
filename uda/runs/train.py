"""Training a method with Lightning, in a folder that the run has to itself."""

import logging
import signal
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from uda.callbacks import Evaluation
from uda.callbacks.checkpoints import Checkpoints
from uda.callbacks.history import History
from uda.callbacks.progress import Progress
from uda.callbacks.stopping import StopOnSignal
from uda.data import PairedDataModule, Preprocessing, Task
from uda.data.batches.inputs import Features
from uda.data.readers.feature_files import stacked
from uda.errors import Stopped
from uda.features.cache import Embed, FeatureCache
from uda.features.precision import choose_embedding
from uda.features.views import View, views_of
from uda.inference.model import Model
from uda.networks import Backbone
from uda.networks.backbones.given_features import GivenFeatures
from uda.runs import assembly
from uda.runs.concluding import conclude
from uda.runs.config.committee import shared_size
from uda.runs.config.identity import settings_used
from uda.runs.config.settings import Settings
from uda.runs.devices import Placement
from uda.runs.folder import RunFolder
from uda.runs.recall import recalled_source, with_recall
from uda.runs.results import finish
from uda.runs.source_only import train_source_only
from uda.runs.trainer import build_trainer, tensorboard
from uda.runs.wandb import Figures, tracking

log = logging.getLogger(__name__)


@dataclass
class Training:
    settings: Settings
    task: Task
    name: str
    folder: RunFolder
    backbone: Backbone
    consulted: list[View]
    start: Model | None
    placement: Placement

    def run(self, figures: Figures | None) -> None:
        try:
            with quiet_lightning():
                self._run(figures)
        except SIGTERMException:  # Lightning's way to stop, which would exit 0.
            raise Stopped(signal.SIGTERM) from None

    def _run(self, figures: Figures | None) -> None:
        started, folder, is_first = time.monotonic(), self.folder, self.placement.is_first
        settings, self._space = self.settings, self.settings.cache_space()
        begun = folder.resume_point(settings.ckpt_path)
        log.info(f"{'Resuming' if begun else 'Training'} in {folder.path}")
        config, resume_point = settings.stored(), begun and begun["path"]
        if is_first:
            folder.begin(config)
        data = self._data(begun)
        logged = begun["callbacks"]["History"]["rows"] if begun else {}
        del begun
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
        shown = config | {"task": self.name, "title": method.title_with_terms}
        with tracking(settings.logger if is_first else None, folder.path, shown) as tracker:
            loggers: list[Logger] = [history, tracker] if tracker else [history]
            if is_first and settings.logger.name == "tensorboard":
                loggers.append(tensorboard(folder.path, logged))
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
            for (
                view
            ) in self.consulted:  # It only judges. int8 would leave convolutions as they are.
                view.network.embed_in(self.backbone.embedding.replace("int8", "float32"))
            consulted = FeatureCache(self.consulted, self._space, device)
            found = conclude(method, plain, recalled, settings.estimate, consulted)
            finish(method, plain, found, self.task.target, folder, history, described, started)
            if tracker:
                tracker.summarise(folder.read_result(), figures)

    @property
    def _recalled(self) -> Model | None:
        """The model that stands in for the source, if there are no source images."""
        return None if self.task.source else self.start

    def _data(self, begun: Mapping[str, Any] | None) -> PairedDataModule:
        settings, backbone, dataset = self.settings, self.backbone, self.settings.dataset
        size, cache = shared_size(settings), settings.cache
        sizes = Preprocessing.for_crop(size, dataset.crop, backbone.mean, backbone.std)
        features = self._features(sizes, begun) if settings.backbone.is_cached else None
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

    def _features(self, sizes: Preprocessing, begun: Mapping[str, Any] | None) -> Embed:
        """A run goes on in the embedding that it began in, whatever the machine."""
        if isinstance(self.backbone, GivenFeatures):
            return lambda samples: Features(torch.from_numpy(stacked(samples)))
        views, how = views_of(self.backbone, sizes), (self._space, self.placement.device)
        domains = [domain for domain in (self.task.source, self.task.target) if domain]
        if begun:
            self.backbone.embed_in(begun["embedding"])
        else:
            self.backbone.embed_in(choose_embedding(self.settings.embedding, views, domains, *how))
        if (embedding := self.backbone.embedding) != "float32":
            log.info(
                f"Features are computed in {embedding}; embedding=float32 is slower and exact."
            )
        return FeatureCache(views, *how)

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
            "settings": settings_used(self.folder.identity, self.settings.method.defaults),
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
