"""Training a method with Lightning, in a folder that the run has to itself."""

import logging
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from uda.callbacks import Evaluation
from uda.callbacks.checkpoints import Checkpoints
from uda.callbacks.history import History
from uda.callbacks.progress import Progress
from uda.callbacks.stopping import StopOnSignal
from uda.data import PairedDataModule, Preprocessing
from uda.errors import Stopped
from uda.features.cache import Embed
from uda.features.views import views_of
from uda.messages import log
from uda.networks import Backbone
from uda.runs import devices
from uda.runs.backbones import build_backbone
from uda.runs.job import Job
from uda.runs.outputs.results import write_results
from uda.runs.repair import is_whole
from uda.runs.run import Figures
from uda.runs.training import assembly
from uda.runs.training.compiling import Compilation
from uda.runs.training.ending import end_training
from uda.runs.training.kept_weights import keep_what_predicts, make_model
from uda.runs.training.recalled_source import recalled_source, with_recall
from uda.runs.training.source_only import train_source_only
from uda.runs.training.trainer import automatic_precision, build_trainer, tensorboard
from uda.runs.wandb import tracking
from uda.storage.checkpoints import kept_weights


class Training:
    """`backbone` is one that no setting describes: the user's own, or an earlier model's."""

    def __init__(self, job: Job, backbone: Backbone | None = None) -> None:
        self.job = job
        chosen, classes = job.settings.method, len(job.task.classes or ())
        chosen.cls.check_fits(chosen.arguments, classes, job.settings.dataset.batch_size or 0)
        is_finished = is_whole(job.folder, with_model=False)
        self._kept = kept_weights(job.folder) if is_finished else None
        if backbone is None:
            begun = self._kept or job.folder.resume_point(job.settings.ckpt_path)
            backbone = build_backbone(
                job.settings, like=begun and begun["hyper_parameters"]["backbone"]
            )
        self.backbone = backbone

    def finish_from_what_is_kept(self) -> bool:
        """Make the model of a run that finished with save_model=false, if this is one."""
        if self._kept and devices.rank() == 0:
            make_model(self._kept, self.backbone, self.job.folder)
        return bool(self._kept)

    def run(self, figures: Figures | None = None) -> None:
        try:
            with quiet_lightning():
                self._run(figures)
        except SIGTERMException:  # Lightning's way to stop, which would exit 0.
            raise Stopped(signal.SIGTERM) from None

    def _run(self, figures: Figures | None) -> None:
        job, settings, folder, is_first = (
            self.job,
            self.job.settings,
            self.job.folder,
            devices.rank() == 0,
        )
        begun = folder.resume_point(settings.ckpt_path) or {}
        logged = begun["callbacks"]["History"]["rows"] if begun else {}
        begun = {key: begun[key] for key in ("path", "embedding", "precision") if key in begun}
        log.info(f"{'Resuming' if begun else 'Training'} in {folder.path}")
        if is_first:
            folder.begin(settings.stored())
        data = self._data(begun)
        assembly.add_adapters(self.backbone, settings.backbone, settings.seed)
        method = assembly.build_method(
            settings.method, self.backbone, data.classes, settings.seed, job.start
        )
        history, evaluation = History(), Evaluation(settings.selection)
        checkpoints = Checkpoints(
            folder.last,
            seconds=60 * settings.trainer.checkpoint_minutes,
            identity=folder.identity,
            write_log=lambda: history.write(folder.metrics) if is_first else None,
        )
        shown = job.shown(method.title_with_terms)
        with tracking(settings.logger if is_first else None, folder.path, shown, logged) as tracker:
            loggers: list[Logger] = [history, tracker] if tracker else [history]
            if is_first and settings.logger.name == "tensorboard":
                loggers.append(tensorboard(folder.path, logged))
            precision = self._precision(begun)
            callbacks: list[Callback] = [history, evaluation, checkpoints]
            if settings.trainer.compile and not settings.backbone.is_cached:
                callbacks.append(Compilation(asked=settings.trainer.compile is True))
            trainer = self._trainer(data, precision, callbacks, loggers)
            method.stored_extras = {"precision": precision}
            assembly.warn_if_too_short(data, trainer.max_steps)
            trainer.fit(method, datamodule=data, ckpt_path=begun.get("path"), weights_only=True)
            plain = None
            if settings.compare_with_source_only and "source" in data.splits:
                given = job.recalled.head if job.recalled else None
                plain = train_source_only(
                    method, self._trainer(data, precision, [StopOnSignal()]), given
                )
                plain.to(job.placement.device)
            method.to(job.placement.device)
            method.load_state_dict(evaluation.best_weights, strict=False)
            self.backbone.merge_adapters()
            ending = end_training(job, method, plain)
            scores = ending.scores()
            if settings.save_model:
                trainer.save_checkpoint(folder.model, weights_only=True)
            if is_first:
                history.write(folder.metrics, is_final=True)
                described = {
                    "title": method.title_with_terms,
                    "frozen": self.backbone.frozen,
                    "embedding": self.backbone.embedding,
                    "steps": trainer.global_step,
                    "selected_step": evaluation.best_step or trainer.global_step,
                    "precision": trainer.precision,
                }
                write_results(job, ending, scores, described, list(history.rows.values()))
                if not settings.save_model:
                    keep_what_predicts(method, folder)
            trainer.strategy.barrier()
            if tracker:
                tracker.summarise(folder.read_result(), figures)

    def _data(self, begun: Mapping[str, Any]) -> PairedDataModule:
        job, backbone, task = self.job, self.backbone, self.job.ordered
        settings, dataset = job.settings, job.settings.dataset
        sizes = Preprocessing.for_crop(
            settings.shared_size, dataset.crop, backbone.mean, backbone.std
        )
        features: Embed | None = None
        if settings.backbone.is_cached:
            features = job.features(views_of(backbone, sizes), begun.get("embedding"))
            backbone.embed_in(backbone.members[0].embedding)
        for domain in task.splits.values():  # So that a failure here costs no training.
            job.consulted_features().by_view(domain.samples)
        if features and (model := job.recalled):
            task = replace(task, source=recalled_source(model, task.target, features))
            features = with_recall(features, model.statistics.get("backbone"), model.classes)
        data = assembly.build_data(
            dataset, task, sizes, features, settings.seed, settings.cache, settings.cache_limit_gb
        )
        if features:
            job.warn_of_copies(data.splits, backbone.members[0])
        if settings.selection == "source_validation_accuracy":
            assembly.require_hold_out(data, dataset.holdout)
        return data

    def _precision(self, begun: Mapping[str, Any]) -> str:
        """Narrow heads and small images are too light to repay half precision's conversions."""
        settings, accelerator = self.job.settings, self.job.placement.accelerator
        if settings.trainer.precision != "auto":
            return settings.trainer.precision
        if not settings.backbone.is_cached:
            is_light = settings.dataset.image_size < 64
        elif begun:
            return begun["precision"]
        else:
            is_light = accelerator != "cpu" or self.backbone.width < 256
        return "32-true" if is_light else automatic_precision(accelerator)

    def _trainer(
        self,
        data: PairedDataModule,
        precision: str,
        callbacks: Sequence[Callback] = (),
        loggers: Sequence[Logger] = (),
    ) -> Trainer:
        settings = self.job.settings
        return build_trainer(
            settings.trainer,
            self.job.placement,
            data.steps_per_epoch,
            [*callbacks, Progress()],
            loggers,
            precision=precision,
            trains_backbone=not self.backbone.frozen,
        )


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
