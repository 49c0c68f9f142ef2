"""One run: find its folder, and then start it, resume it or skip it."""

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

    from uda.inference.model import Model
    from uda.networks import Backbone
    from uda.runs.fitting.job import Fitting
    from uda.runs.training.job import Training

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
    found, start, backbone = open_run(settings, own_backbone)
    settings, task, _, folder = found
    if not (method := settings.method).is_recipe:
        method.cls.check_fits(
            method.arguments, len(task.classes or ()), settings.dataset.batch_size
        )
    folder.refuse_another_run()
    is_first = devices.rank() == 0
    if is_whole(folder, settings.save_model):
        if is_first:
            follow_moved_images(folder, task.target, settings.stored())
        return Run(folder.path, skipped=True)
    if before_work:
        before_work(settings, task)
    work = prepared(found, start, backbone)
    with folder.claimed() if is_first else nullcontext():
        if is_whole(folder, settings.save_model):
            return Run(folder.path, skipped=True)
        is_done = work.finish_from_what_is_kept()
        if is_first and not is_done:
            set_damage_aside(folder)
        if not is_done:
            work.run(figures)
    return Run(folder.path, skipped=is_done)


def open_run(
    settings: Settings, own_backbone: "nn.Module | None" = None
) -> "tuple[Found, Model | None, Backbone | None]":
    """The run, the model that it starts from, and its backbone if no setting describes that."""
    start, backbone = None, None
    if settings.start_from:
        start = _model_to_start_from(settings.start_from, settings, own_backbone)
        settings, backbone = _starting_from(start, settings), start.backbone
    elif own_backbone is not None:
        from uda.runs.committee import build_backbone

        backbone = build_backbone(settings, own_backbone)
    return find_run(settings, start, backbone.fingerprint() if backbone else None), start, backbone


def prepared(
    found: Found, start: "Model | None", backbone: "Backbone | None"
) -> "Fitting | Training":
    """The work to do, with every network fetched."""
    from uda.networks.backbones.given_features import GivenFeatures
    from uda.runs.committee import consulted_views
    from uda.runs.job import Job

    settings = found.settings
    if (placement := devices.place(settings.trainer)).needs_processes:
        raise UdaError("Several devices need a process each: use `uda train`, or torchrun.")
    if width := feature_width(found.task):
        if backbone and backbone.width != width:
            raise UdaError(f"The features are {width:,} wide, and the model's {backbone.width:,}.")
        backbone = GivenFeatures(width)
    job = Job(*found, start, placement, consulted_views(settings))
    if settings.method.is_recipe:
        from uda.runs.fitting.job import Fitting

        return Fitting(job, backbone)
    from uda.runs.training.job import Training

    return Training(job, backbone)


def _model_to_start_from(
    path: Path, settings: Settings, own_backbone: "nn.Module | None"
) -> "Model":
    from uda.inference.load import load

    start = load(path, backbone=own_backbone, embedding="float32", trust=settings.trusted)
    if not start.backbone.frozen:  # Its library's weights can no longer stand in for it.
        start.backbone.origin["is_tuned"] = True
    start.backbone.merge_adapters()
    start.backbone.set_frozen(settings.backbone.frozen)
    return start


def _starting_from(start: "Model", settings: Settings) -> Settings:
    """The backbone and its preprocessing are the model's, whatever the settings name."""
    origin, sizes, crop = start.backbone.origin, start.preprocessing, settings.dataset.crop
    crop = "whole" if sizes.resize == sizes.size else "center" if crop == "whole" else crop
    named = {"label": origin["name"], "name": origin["name"], "weights": None}
    backbone = settings.backbone.model_copy(update=named | {"second": None, "others": []})
    dataset = settings.dataset.model_copy(update={"image_size": sizes.size, "crop": crop})
    has_no_source = (dataset.model_extra or {}).get("source", ...) is None
    if settings.method.is_recipe and has_no_source and "dataset.unknown" not in settings.given:
        dataset.unknown |= start.has_unknown  # An update keeps what was taught.
    changes: dict[str, Any] = {"backbone": backbone, "dataset": dataset}
    if len(start.backbone.members) > 1:  # They are each other's second opinion.
        changes["second_opinion"] = None
    return settings.model_copy(update=changes)
