"""The work of every run: let its learner fit, and then write the model and the results."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import torch.distributed as dist

from uda.functional.distributed import world
from uda.messages import log
from uda.networks.backbones.dormant import Frozen
from uda.networks.saved_model import SavedModel
from uda.ranks import rank
from uda.runs.backbones import build_backbone
from uda.runs.fitted import Fitted
from uda.runs.folder import Begun
from uda.runs.job import Job
from uda.runs.lookup import Found
from uda.runs.outputs.results import write_results

Figures = Callable[[Path], Mapping[str, Any]]


class Learner(Protocol):
    """Making one from a `Job` fetches its networks. `doing` and `title` name it in messages."""

    job: Job
    doing: str
    title: str

    @property
    def backbone(self) -> Frozen: ...

    def fit(self, begun: Begun | None, loggers: Sequence[Any]) -> Fitted: ...


def learner_for(found: Found) -> Any:
    return pkgutil.resolve_name(found.settings.method.learner)(Job(**vars(found)))


def execute(learner: Learner, figures: Figures | None = None) -> None:
    """Every rank fits and scores, and the first alone writes."""
    job, settings, folder = learner.job, learner.job.settings, learner.job.folder
    begun, is_first = folder.resume_point(settings.ckpt_path), rank() == 0
    log.info(f"{'Resuming' if begun else learner.doing} in {folder.path}")
    job.started -= begun.seconds if begun else 0
    if is_first:
        folder.begin(settings.stored())
    with _loggers(learner, begun, figures) as loggers:
        fitted = learner.fit(begun, loggers)
        with ThreadPoolExecutor(1) as disk:  # The scores are worked out while the model is written.
            saving = is_first and disk.submit(_save, learner, fitted)
            scores = fitted.scores()
        if saving:
            saving.result()
        if is_first:
            if not fitted.steps:
                fitted.logged[0] = {k: v for k, v in scores.items() if v is not None} | {"epoch": 0}
                for logger in loggers:
                    logger.log_metrics(fitted.logged[0], 0)
            folder.write_metrics(fitted.logged, is_final=True)
            write_results(job, fitted, scores, learner.title)
            folder.put_head_in_place()
        if world()[1] > 1:
            dist.barrier()


def make_model_from_head(found: Found) -> bool:
    """For a run that finished with save_model=false. Returns whether this is one."""
    folder = found.folder
    if folder.model_at(folder.path) != folder.last:
        return False
    if not (saved := SavedModel.read(folder.last)).stored.get("only_predicts"):
        return False
    if rank() == 0:
        backbone = Job(**vars(found)).given or build_backbone(found.settings, like=saved.spec)
        saved.fill(backbone, has_weights=True)
        saved.write(folder.model, backbone)
    return True


def _save(learner: Learner, fitted: Fitted) -> None:
    job, model = learner.job, fitted.model
    model.stored["has_unknown"] = job.task.has_unknown
    model.stored |= {"statistics": dict(fitted.statistics), "learnt_from": job.lineage.stored()}
    if job.settings.save_model:
        model.write(job.folder.model, learner.backbone)
    else:
        model.write(job.folder.coming_head, learner.backbone, job.lenders)


def _loggers(
    learner: Learner, begun: Begun | None, figures: Figures | None
) -> AbstractContextManager[Sequence[Any]]:
    if learner.job.settings.logger.name == "csv" or rank():
        return nullcontext([])
    from uda.runs.tracking import tracking  # It imports Lightning, which the recipe does not need.

    return tracking(learner.job, learner.title, begun.logged if begun else {}, figures)
