"""One run: find its folder, and then start it, resume it or skip it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from uda.data.readers.feature_files import feature_width
from uda.errors import UdaError
from uda.inference.load import load
from uda.inference.model import Model
from uda.networks.backbones.given_features import GivenFeatures
from uda.runs.committee import build_backbone, consulted_views
from uda.runs.config.settings import Settings
from uda.runs.devices import place
from uda.runs.kept_weights import make_model
from uda.runs.lookup import find_run
from uda.runs.repair import follow_moved_images, is_whole, set_damage_aside
from uda.runs.train import Training
from uda.storage.checkpoints import kept_weights
from uda.storage.run_files import RunFiles

Figures = Callable[[Path], Mapping[str, Any]]


@dataclass(frozen=True)
class Run:
    """A finished run. `skipped` says that an earlier call had finished it already."""

    folder: Path
    skipped: bool = False

    @property
    def result(self) -> dict[str, Any]:
        return RunFiles(self.folder).read_result()

    @property
    def checkpoint(self) -> Path:
        return RunFiles(self.folder).model


def start_or_resume(
    settings: Settings, own_backbone: nn.Module | None = None, figures: Figures | None = None
) -> Run:
    """Under DDP, every rank calls this. `figures` draws a finished folder, for W&B."""
    placement = place(settings.trainer)
    if placement.processes > 1 and not placement.launched:
        raise UdaError("Several devices need a process each: use `uda train`, or torchrun.")
    start, backbone = None, None
    if settings.start_from:
        start = _model_to_start_from(settings.start_from, settings, own_backbone)
        settings, backbone = _starting_from(start, settings), start.backbone
    elif own_backbone is not None:
        backbone = build_backbone(settings, own_backbone)
    found = find_run(settings, start, backbone.fingerprint() if backbone else None)
    settings, task, _, folder = found
    method = settings.method
    method.cls.check_fits(method.arguments, len(task.classes or ()), settings.dataset.batch_size)
    folder.refuse_another_run()
    if is_whole(folder, settings.save_model):
        if placement.is_first:
            follow_moved_images(folder, task.target, settings.stored())
        return Run(folder.path, skipped=True)
    kept = kept_weights(folder) if is_whole(folder, with_model=False) else None
    if width := feature_width(task):
        if backbone and backbone.width != width:
            raise UdaError(f"The features are {width:,} wide, and the model's {backbone.width:,}.")
        backbone = GivenFeatures(width)
    elif not backbone:
        begun = kept or folder.resume_point(settings.ckpt_path)
        backbone = build_backbone(settings, like=begun and begun["hyper_parameters"]["backbone"])
    consulted = consulted_views(settings)
    with folder.claimed() if placement.is_first else nullcontext():
        if is_whole(folder, settings.save_model):
            return Run(folder.path, skipped=True)
        if kept:
            if placement.is_first:
                make_model(kept, backbone, folder)
            return Run(folder.path, skipped=True)
        if placement.is_first:
            set_damage_aside(folder)
        Training(*found, backbone, consulted, start, placement).run(figures)
    return Run(folder.path)


def _model_to_start_from(path: Path, settings: Settings, own_backbone: nn.Module | None) -> Model:
    start = load(path, backbone=own_backbone, embedding="float32", trust=settings.trusted)
    if not start.backbone.frozen:  # Its library's weights can no longer stand in for it.
        start.backbone.origin["is_tuned"] = True
    start.backbone.merge_adapters()
    start.backbone.set_frozen(settings.backbone.frozen)
    return start


def _starting_from(start: Model, settings: Settings) -> Settings:
    """The backbone and its preprocessing are the model's, whatever the settings name."""
    origin, sizes, crop = start.backbone.origin, start.preprocessing, settings.dataset.crop
    crop = "whole" if sizes.resize == sizes.size else "center" if crop == "whole" else crop
    named = {"label": origin["name"], "name": origin["name"], "weights": None}
    backbone = settings.backbone.model_copy(update=named | {"second": None, "others": []})
    dataset = settings.dataset.model_copy(update={"image_size": sizes.size, "crop": crop})
    changes: dict[str, Any] = {"backbone": backbone, "dataset": dataset}
    if len(start.backbone.members) > 1:  # They are each other's second opinion.
        changes["second_opinion"] = None
    return settings.model_copy(update=changes)
