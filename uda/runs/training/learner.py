"""A method as a learner, which Lightning trains."""

import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from uda.callbacks import Evaluation
from uda.callbacks.checkpoints import Checkpoints
from uda.callbacks.history import History
from uda.callbacks.progress import Progress
from uda.callbacks.refresh import NoRefresh, Refresh
from uda.callbacks.stopping import StopOnSignal
from uda.data import PairedDataModule
from uda.errors import Stopped, UdaError
from uda.functional.schedules import derive_seed
from uda.messages import log
from uda.methods import Method, SourceOnly
from uda.ranks import rank
from uda.runs.backbones import build_backbone
from uda.runs.config.callbacks import build
from uda.runs.fitted import Fitted
from uda.runs.folder import Begun
from uda.runs.job import Job
from uda.runs.training.compiling import Compilation
from uda.runs.training.ending import end_training
from uda.runs.training.recalled_source import recalled_source
from uda.runs.training.trainer import (
    automatic_precision,
    build_trainer,
    quiet_lightning,
    time_limit,
)

MANY_CLASSES, MIN_SHOWN_PER_CLASS = 400, 75


class Training:
    """The model that it starts from gives its head too, if that has the same classes and layers."""

    doing = "Training"

    def __init__(self, job: Job) -> None:
        self.job, settings, start = job, job.settings, job.start
        cls, arguments, seed = settings.method.cls, settings.method.arguments, settings.seed
        self.batch_size = settings.dataset.batch_size or 0
        cls.check_fits(arguments, len(job.classes), self.batch_size)
        begun = job.folder.resume_point(settings.ckpt_path)
        like = begun.backbone if begun else None
        given = job.given_by_direction(like) if cls.compares_directions else job.given
        self.backbone = given or build_backbone(settings, like)
        if settings.backbone.adapter:
            torch.manual_seed(derive_seed(seed, "adapters"))
            self.backbone.add_adapters(settings.backbone.adapter_rank)
        torch.manual_seed(derive_seed(seed, "head"))
        self.method = cls(self.backbone, len(job.classes), **arguments, seed=seed)
        self.title, self._random = self.method.title_with_terms, torch.get_rng_state()
        if refresh := settings.callbacks.get("refresh"):
            self.title += f" + {refresh['_target_'].rpartition('.')[2]}"
        self._deadline = job.started + time_limit(settings.trainer)
        if start and not (start.classes == job.classes and self.method.take_head(start.head)):
            log.info(
                "The model to start from has other classes or layers, so only its backbone is kept."
            )

    def fit(self, begun: Begun | None, loggers: Sequence[Logger]) -> Fitted:
        try:
            with quiet_lightning():
                return self._fit(begun, loggers)
        except SIGTERMException:  # Lightning's way to stop, which would exit 0.
            raise Stopped(signal.SIGTERM) from None

    def data(self, begun: Begun | None = None, **more: Any) -> PairedDataModule:
        """`more` are further arguments of the data module, or others."""
        job, settings, dataset = self.job, self.job.settings, self.job.settings.dataset
        task, embedder = job.ordered, None
        more.setdefault("steps_per_epoch", dataset.steps_per_epoch)
        if settings.backbone.is_cached:
            embedder = job.embedder(self.backbone, begun and begun.embedding)
        else:  # So that a failure here costs no training.
            job.consulted.prepare(job.images)
        if embedder and job.recalled:
            task = replace(task, source=recalled_source(job.recalled, task.target, embedder))
        data = PairedDataModule(
            task.source,
            task.target,
            target_test=task.target_test,
            target_labelled=task.target_labelled,
            classes=job.classes,
            has_unknown=bool(dataset.unknown),
            batch_size=self.batch_size,
            epoch_over=dataset.epoch_over or "larger",
            preprocessing=job.preprocessing(self.backbone),
            crop=dataset.crop,
            flip=dataset.flip,
            augment=dataset.augmentation(),
            holdout=0 if job.recalled else dataset.holdout,
            balance=dataset.balance,
            seed=settings.seed,
            features=embedder,
            cache_dir=settings.cache,
            cache_limit_gb=settings.cache_limit_gb,
            num_workers=dataset.num_workers,
            **more,
        )
        if embedder:
            job.warn_of_copies(data.splits, self.backbone.members[0])
        is_needed = settings.selection == "source_validation_accuracy"
        if is_needed and "source_validation" not in data.splits:
            raise UdaError(f"dataset.holdout={dataset.holdout} holds out no image. Raise it.")
        return data

    def _fit(self, begun: Begun | None, loggers: Sequence[Logger]) -> Fitted:
        job, settings, folder, method = self.job, self.job.settings, self.job.folder, self.method
        data, precision = self.data(begun), self._precision(begun)
        history, evaluation = History(), Evaluation(settings.selection)
        checkpoints = Checkpoints(
            folder.last,
            seconds=60 * settings.trainer.checkpoint_minutes,
            identity=folder.identity,
            write_log=lambda: None if rank() else folder.write_metrics(history.rows),
            started=job.started,
            deadline=self._deadline,
        )
        theirs = {name: build(name, config) for name, config in settings.callbacks.items()}
        callbacks: list[Callback] = [*theirs.values(), history, evaluation, checkpoints]
        if "refresh" in theirs and not isinstance(theirs["refresh"], Refresh):
            callbacks.append(NoRefresh())
        if settings.trainer.compile and not settings.backbone.is_cached:
            callbacks.append(Compilation(asked=settings.trainer.compile is True))
        trainer = self._trainer(data, precision, callbacks, [history, *loggers])
        self._warn_if_too_short(trainer.max_steps)
        torch.set_rng_state(self._random)  # Whatever had to be loaded or embedded meanwhile.
        trainer.fit(method, datamodule=data, ckpt_path=begun and begun.path, weights_only=True)
        is_compared = settings.compare_with_source_only and "source" in data.splits
        plain = self._source_only(data, precision) if is_compared else None
        method.to(job.placement.device)
        method.load_state_dict(evaluation.best_weights, strict=False)
        self.backbone.merge_adapters()
        fitted, selected = end_training(job, method, plain), evaluation.best_step
        fitted.steps, fitted.selected_step = trainer.max_steps, selected or trainer.global_step
        fitted.logged, fitted.precision = history.rows, trainer.precision
        return fitted

    def _source_only(self, data: PairedDataModule, precision: str) -> Method:
        """On the run's own batches, and from its seed. It is short, so it keeps no checkpoint.

        The head of a model that stands in for the source needs no training.
        """
        job, seed = self.job, self.job.settings.seed
        torch.manual_seed(derive_seed(seed, "head"))
        plain = SourceOnly(self.backbone, len(job.classes), seed=seed)
        if not (job.recalled and plain.take_head(job.recalled.head)):
            self._trainer(data, precision, [StopOnSignal()], is_own=False).fit(plain, data)
        return plain.to(job.placement.device)

    def _precision(self, begun: Begun | None) -> str:
        """Narrow heads and small images are too light to repay half precision's conversions."""
        settings, accelerator = self.job.settings, self.job.placement.accelerator
        if settings.trainer.precision != "auto":
            return settings.trainer.precision
        if not settings.backbone.is_cached:
            is_light = settings.dataset.image_size < 64
        elif begun:
            return begun.precision
        else:
            is_light = accelerator != "cpu" or self.backbone.width < 256
        return "32-true" if is_light else automatic_precision(accelerator)

    def _trainer(
        self,
        data: PairedDataModule,
        precision: str,
        callbacks: Sequence[Callback],
        loggers: Sequence[Logger] = (),
        is_own: bool = True,
    ) -> Trainer:
        """The user's callbacks are only for the method that `is_own`."""
        chosen, apart = self.job.settings.trainer, {"callbacks": None, "enable_checkpointing": None}
        return build_trainer(
            chosen if is_own else chosen.model_copy(update=apart),
            self.job.placement,
            data,
            [*callbacks, Progress()],
            loggers,
            precision=precision,
            trains_backbone=not self.backbone.frozen,
            is_manual=not self.method.automatic_optimization,
            folder=self.job.folder.path,
        )

    def _warn_if_too_short(self, steps: int) -> None:
        shown = steps * self.batch_size // (classes := len(self.job.classes))
        if classes > MANY_CLASSES and shown < MIN_SHOWN_PER_CLASS:
            log.warning(
                f"This run shows each of the {classes:,} classes only about {shown} times, "
                "which is too few to learn them. Raise trainer.max_epochs, or use method=recipe."
            )
