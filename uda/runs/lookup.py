"""Finding a run's folder: the one that is named, a stored run that is the same, or a new one."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from uda.data.domain import Task
from uda.data.readers.feature_files import feature_width
from uda.data.summary import describe
from uda.errors import UdaError
from uda.messages import log, quietly
from uda.runs.config.as_begun import as_begun
from uda.runs.config.groups import name_of
from uda.runs.config.identity import Identity, differences, identify, short_hash
from uda.runs.config.settings import Settings
from uda.runs.folder import RunFolder
from uda.runs.task import load_task
from uda.storage import upgrade
from uda.storage.run_files import RunFiles, read_json

if TYPE_CHECKING:
    from uda.inference.model import Model


class Found(NamedTuple):
    """`settings` are those that the run began with."""

    settings: Settings
    task: Task
    name: str
    folder: RunFolder


def find_run(settings: Settings, start: "Model | None", fingerprint: str | None) -> Found:
    """`fingerprint` is that of a backbone which no setting describes."""

    def read(settings: Settings, reading: Mapping[str, Any] | None = None) -> Found:
        task = load_task(settings, start, reading)
        settings = _without_backbone(settings) if feature_width(task) else settings
        identity, name = identify(settings, task, fingerprint), task.name or settings.task
        name = name or name_of(task)
        path = settings.run_dir or _default_path(settings, identity, name)
        return Found(settings, task, name, RunFolder(path, identity, settings.method))

    if not (earlier := _named_run_of_an_earlier_release(settings)):
        return read(settings)
    begun, stored = as_begun(settings, earlier), earlier.read_identity()
    for reading in (None, *upgrade.readings(stored)):
        with suppress(UdaError):
            with quietly():
                found = read(begun, reading)
            if not found.folder.differences_from(earlier):
                log.info(describe(found.task))
                today = identify(settings, found.task, fingerprint)
                _say_what_is_kept(earlier, today, settings, is_read_as_then=bool(reading))
                return found
    return read(begun)


def _without_backbone(settings: Settings) -> Settings:
    """For a task of feature files, whatever backbone the settings name plays no part."""
    if not settings.backbone.is_cached:
        raise UdaError(
            "Feature files need backbone.frozen=true, and a method that reads no images "
            "(backbone.cache_features=true)."
        )
    named = {"library": "python", "name": "features", "label": "features", "pretrained": True}
    alone: dict[str, Any] = {"weights": None, "second": None, "others": []}
    backbone = settings.backbone.model_copy(update=named | alone)
    return settings.model_copy(update={"backbone": backbone, "second_opinion": None})


def _named_run_of_an_earlier_release(settings: Settings) -> RunFiles | None:
    named = settings.ckpt_path.parent.parent if settings.ckpt_path else settings.run_dir
    if not named or not ((run := RunFiles(named)).has_begun and run.config.exists()):
        return None
    return run if upgrade.has_other_defaults(read_json(run.identity_file)) else None


def _say_what_is_kept(
    run: RunFiles, today: Identity, settings: Settings, is_read_as_then: bool
) -> None:
    changes = differences(run.read_identity(), today, settings.method.defaults)
    if "recipe" in today:  # Its many settings of training would bury the point.
        changes = ["the recipe is new, and the old one's estimate misled on new kinds of image"]
    if is_read_as_then:
        changes.append("its images or labels are now read differently")
    if _took_int8_unasked(run):
        changes.append("its features are in int8, which is no longer a default")
    if changes:
        log.warning(
            f"{run.path} comes from an earlier release, and keeps what it began with. This release "
            f"would give another result, in a new run_dir: {'; '.join(changes)}."
        )


def _default_path(settings: Settings, identity: Identity, task: str) -> Path:
    """A run is found by its identity, since a task is named after folders that may be renamed."""
    named = identity | {"format_version": upgrade.LAST_CHANGE_OF_DEFAULTS}
    root, ending = settings.runs_root, f"seed{settings.seed}_{short_hash(named)}"
    if own := sorted(root.glob(f"*_{ending}")):
        return own[0]
    for path in sorted(root.glob(f"*_seed{settings.seed}_*")):
        with suppress(UdaError, KeyError):
            if _is_the_same_run(RunFolder(path, identity, settings.method)):
                return path
    names = settings.dataset.name, task, settings.method.name, settings.backbone.label
    return root / "_".join([*(re.sub(r"[^\w.-]+", "-", name)[:32] for name in names), ending])


def _is_the_same_run(folder: RunFolder) -> bool:
    """Whether an earlier release has stored what this one would compute."""
    stored = read_json(folder.identity_file)
    return (
        upgrade.has_other_defaults(stored)
        and all(stored[key] == folder.identity[key] for key in ("method", "data.target"))
        and "recipe" not in folder.identity
        and folder.has_begun
        and not folder.differences_from(folder)
        and not _took_int8_unasked(folder)
    )


def _took_int8_unasked(run: RunFiles) -> bool:
    if "embedding" in run.read_identity() or not (run.result.exists() or run.last.exists()):
        return False
    if run.result.exists():
        return run.read_result().get("embedding") == "int8"
    from uda.storage.checkpoints import read_checkpoint

    return read_checkpoint(run.last)["embedding"] == "int8"
