"""One run: find its folder, and then start it, resume it or skip it."""

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uda.answers.home import standing
from uda.data.domain import Task
from uda.data.readers.feature_files import feature_width
from uda.errors import UdaError
from uda.runs import devices
from uda.runs.config.settings import Settings
from uda.runs.lookup import Found, find_run
from uda.runs.repair import follow_moved_images, is_whole, set_damage_aside
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:  # A finished run is found and skipped without torch.
    from torch import nn

    from uda.runs.fitting.learner import Fitting
    from uda.runs.training.learner import Training

Figures = Callable[[Path], Mapping[str, Any]]
BeforeWork = Callable[[Settings, Task], None]


@dataclass(frozen=True)
class Run:
    """A finished run. `skipped` says that an earlier call had finished it already."""

    folder: Path
    skipped: bool = False

    @property
    def result(self) -> dict[str, Any]:
        return standing(RunFiles(self.folder))[0]

    @property
    def checkpoint(self) -> Path:
        return RunFiles(self.folder).model


def start_or_resume(
    settings: Settings,
    own_backbone: "nn.Module | None" = None,
    figures: Figures | None = None,
    before_work: BeforeWork | None = None,
) -> Run:
    """Under DDP, every rank calls this. `figures` draws a finished folder, for W&B."""
    found = find_run(settings, own_backbone)
    settings, task, folder = found.settings, found.task, found.folder
    folder.refuse_another_run()
    is_first = devices.rank() == 0
    if is_whole(folder, settings.save_model):
        if is_first:
            follow_moved_images(folder, task.target, settings.stored())
        return Run(folder.path, skipped=True)
    if settings.embedding == "int8" and not folder.has_begun:
        raise UdaError("embedding=int8 can move the accuracy by many points. Leave it out.")
    if before_work:
        before_work(settings, task)
    work = prepared(found)
    with folder.claimed() if is_first else nullcontext():
        if is_whole(folder, settings.save_model):
            return Run(folder.path, skipped=True)
        is_done = work.finish_from_what_is_kept()
        if is_first and not is_done:
            set_damage_aside(folder)
        if not is_done:
            work.run(figures)
    return Run(folder.path, skipped=is_done)


def prepared(found: Found) -> "Fitting | Training":
    """The work to do, with every network fetched."""
    from uda.networks.backbones.given_features import GivenFeatures
    from uda.runs.backbones import consulted_views
    from uda.runs.job import Job

    settings, backbone = found.settings, found.given
    if (placement := devices.place(settings.trainer)).needs_processes:
        raise UdaError("Several devices need a process each: use `uda train`, or torchrun.")
    if width := feature_width(found.task):
        if backbone and backbone.width != width:
            raise UdaError(f"The features are {width:,} wide, and the model's {backbone.width:,}.")
        backbone = GivenFeatures(width)
    shared = settings, found.task, found.name, found.folder, found.start
    job = Job(*shared, placement, consulted_views(settings))
    return pkgutil.resolve_name(settings.method.learner)(job, backbone)
