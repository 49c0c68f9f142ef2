"""From a composed config to checked settings, before anything is read, downloaded or trained."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from uda.choices import NEED_HOLD_OUT, require_label_free
from uda.data.custom import are_several
from uda.errors import Missing, UdaError
from uda.runs.config.fields import absolute, explain
from uda.runs.config.settings import Settings
from uda.runs.legacy import as_begun
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:
    from uda.inference.model import Model


def settle(config: Mapping[str, Any]) -> Settings:
    config = as_begun(config)
    dataset, start = config["dataset"], config.get("start_from")
    if _is_model(dataset.get("source")):
        start, dataset = dataset["source"], dataset | {"source": None}
    start = start and RunFiles.model_at(absolute(str(start)))
    try:
        settings = Settings.model_validate(config | {"dataset": dataset, "start_from": start})
    except ValidationError as error:
        raise UdaError(explain(error)) from error
    _check(settings)
    return settings


def starting_from(settings: Settings, start: "Model") -> Settings:
    """The backbone and its preprocessing are the model's, whatever the settings name."""
    dataset, sizes, name = settings.dataset, start.preprocessing, start.backbone.origin["name"]
    crop = "center" if dataset.crop == "whole" else dataset.crop
    own = {"image_size": sizes.size, "crop": "whole" if sizes.resize == sizes.size else crop}
    # Several members are each other's second opinion.
    opinion = settings.second_opinion if len(start.backbone.members) == 1 else None
    return _with_one_backbone(
        settings, name, {}, dataset=dataset.model_copy(update=own), second_opinion=opinion
    )


def on_feature_files(settings: Settings) -> Settings:
    """Whatever backbone the settings name plays no part."""
    if not settings.backbone.is_cached:
        raise UdaError(
            "Feature files need backbone.frozen=true, and a method that reads no images "
            "(backbone.cache_features=true)."
        )
    kind = {"library": "python", "pretrained": True}
    return _with_one_backbone(settings, "features", kind, second_opinion=None)


def as_successor(settings: Settings, answers: Path | None, run: Path) -> Settings:
    """For a run that follows `run`, and so need not store its frozen weights again."""
    own = {"target_labelled": answers and str(answers)}
    dataset = settings.dataset.model_copy(
        update=own | {"unknown": settings.dataset.unknown or None}
    )
    return settings.model_copy(update={"dataset": dataset, "follows": run, "save_model": False})


def _with_one_backbone(
    settings: Settings, name: str, kind: dict[str, Any], **changes: Any
) -> Settings:
    own: dict[str, Any] = kind | {
        "label": name,
        "name": name,
        "weights": None,
        "second": None,
        "others": [],
    }
    changes["backbone"] = settings.backbone.model_copy(update=own)
    return settings.model_copy(update=changes)


def _is_model(source: Any) -> bool:
    """Whether a checkpoint or a run's folder stands where source images would."""
    if not isinstance(source, str):
        return False
    file = RunFiles.model_at(absolute(source))
    return file.suffix.lower() == ".ckpt" and (os.path.isfile(file) or file == absolute(source))


def _check(settings: Settings) -> None:
    dataset = settings.dataset
    dataset.check_lists()
    if not (dataset.has_source or settings.start_from or dataset.classes or settings.teacher):
        raise UdaError(
            "Set dataset.source to a folder of images, or to a list or CSV file, or name the "
            "classes with dataset.classes=[a,b]."
        )
    is_student = settings.method.name == "distill"
    if is_student != bool(settings.teacher) or (dataset.target_further and not is_student):
        raise UdaError(
            "method=distill, teacher and dataset.target_further are for `uda distill RUN`."
        )
    if settings.teacher and not RunFiles(settings.teacher).result.exists():
        raise Missing(f"teacher: {settings.teacher} is not a finished run.")
    if dataset.prompt and "{}" not in dataset.prompt:
        raise UdaError("dataset.prompt needs {} where a class's name goes.")
    _ = settings.trainer.further  # Refuses an unknown argument.
    settings.method.check(settings)
    require_label_free(settings.objective, "objective")
    for name, score in settings.values("selection", "objective").items():
        if score in NEED_HOLD_OUT and not dataset.holdout:
            raise UdaError(f"{name}={score} needs a hold-out: add dataset.holdout=0.1.")
    if settings.logger.name == "tensorboard" and not importlib.util.find_spec("tensorboard"):
        raise UdaError("logger=tensorboard needs: pip install tensorboard")
    files = settings.values("ckpt_path", "start_from", "dataset.class_map")
    files |= {f"{name}.weights": member.weights for name, member in settings.committee.items()}
    for name, file in files.items():
        if file and not os.path.isfile(file):
            raise Missing(f"{name}: {file} is not a file.")
    if settings.follows and not RunFiles(settings.follows).result.exists():
        raise UdaError(f"follows: {settings.follows} is not a finished run.")
    _keep_outside_the_dataset(settings)


def _keep_outside_the_dataset(settings: Settings) -> None:
    """A report's figures inside a domain would be read as its images by the next run."""
    given, runs = settings.dataset.model_extra or {}, "run_dir" if settings.run_dir else "runs_root"
    for name in ("source", "target", "root"):
        places = settings.values("cache_dir", *([] if name == "root" else [runs]))
        for folder in given[name] if are_several(given.get(name)) else [given.get(name)]:
            for key, path in places.items():
                if path and isinstance(folder, str) and path.is_relative_to(absolute(folder)):
                    raise UdaError(
                        f"{key}={path} lies inside the dataset {absolute(folder)}. Choose another "
                        "place."
                    )
