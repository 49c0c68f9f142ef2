"""From settings to a run: the model that it starts from, its task and its folder."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uda.data.domain import Task
from uda.data.readers.feature_files import feature_width
from uda.data.summary import describe
from uda.errors import UdaError
from uda.messages import log, quietly
from uda.runs import legacy
from uda.runs.config.groups import name_of
from uda.runs.config.identity import Identity, identify, short_hash
from uda.runs.config.settings import Settings
from uda.runs.config.settle import on_feature_files, starting_from
from uda.runs.folder import RunFolder
from uda.runs.task import load_task
from uda.storage.upgrade import LAST_CHANGE_OF_DEFAULTS

if TYPE_CHECKING:  # A finished run is found and skipped without torch.
    from torch import nn

    from uda.inference.model import Model
    from uda.networks import Backbone


@dataclass
class Found:
    """`given` is a backbone that no setting describes: the user's own, or that of `start`."""

    settings: Settings
    task: Task
    name: str
    folder: RunFolder
    start: "Model | None"
    given: "Backbone | None"


def find_run(settings: Settings, own_backbone: "nn.Module | None" = None) -> Found:
    given = None
    if start := model_to_start_from(settings, own_backbone):
        settings, given = starting_from(settings, start), start.backbone
    elif own_backbone is not None:
        from uda.runs.backbones import own

        given = own(own_backbone, settings)
    fingerprint = given.fingerprint() if given else None
    if own_backbone is not None and settings.backbone.weights:
        raise UdaError("backbone.weights is for a named backbone. Load them into yours first.")

    def read(reading: Mapping[str, Any] | None = None) -> Found:
        task = load_task(settings, start, reading)
        used = on_feature_files(settings) if feature_width(task) else settings
        identity, name = identify(used, task, fingerprint), task.name or used.task or name_of(task)
        path = used.run_dir or _default_path(used, identity, name)
        return Found(used, task, name, RunFolder(path, identity, used.method), start, given)

    earlier = legacy.named_run(settings.run_dir, settings.ckpt_path)
    if earlier and (readings := legacy.readings(earlier)):
        for reading in (None, *readings):
            with suppress(UdaError):
                with quietly():
                    found = read(reading)
                if found.folder.differences_from(earlier):
                    continue
                if not reading:
                    break
                log.info(describe(found.task))
                legacy.say_what_is_kept(earlier, "its images or labels are now read differently")
                return found
    return read()


def model_to_start_from(
    settings: Settings, own: "nn.Module | None" = None, trust: Collection[str] | None = None
) -> "Model | None":
    """`trust` is by default that of the settings."""
    if not settings.start_from:
        return None
    from uda.features.class_names import has_text_tower
    from uda.inference.load import load
    from uda.networks.backbones.trust import foreign_names

    trust = settings.trusted if trust is None else trust
    start = load(settings.start_from, backbone=own, embedding="float32", trust=trust)
    if settings.reads_names:  # A model holds no text tower, so that would be downloaded.
        readers = filter(has_text_tower, start.backbone.members)
        start.saved.require_trust(*(n for own in readers for n in foreign_names(own.spec, True)))
    if not start.backbone.frozen:  # Its library's weights can no longer stand in for it.
        start.backbone.origin["is_tuned"] = True
    start.backbone.merge_adapters()
    start.backbone.set_frozen(settings.backbone.frozen)
    return start


def _default_path(settings: Settings, identity: Identity, task: str) -> Path:
    """A run is found by its identity, since a task is named after folders that may be renamed."""
    named = identity | {"format_version": LAST_CHANGE_OF_DEFAULTS}
    root, ending = settings.runs_root, f"seed{settings.seed}_{short_hash(named)}"
    if own := sorted(root.glob(f"*_{ending}")):
        return own[0]
    names = settings.dataset.name, task, settings.method.name, settings.backbone.label
    return root / "_".join([*(re.sub(r"[^\w.-]+", "-", name)[:32] for name in names), ending])
