"""A run's task and folder. A stored run is found by the reading of the data that it began with."""

import logging
from contextlib import suppress
from typing import NamedTuple

from uda.data import Task
from uda.data.summary import describe
from uda.errors import UdaError, quietly
from uda.inference.model import Model
from uda.runs.config.identity import Identity, differences, identify
from uda.runs.config.settings import Settings
from uda.runs.folder import RunFolder, default_path
from uda.runs.task import load_task
from uda.storage.checkpoints import read_checkpoint
from uda.storage.run_files import RunFiles, read_json

log = logging.getLogger(__name__)


class Found(NamedTuple):
    task: Task
    name: str
    folder: RunFolder


def find_run(settings: Settings, start: Model | None, fingerprint: str | None) -> Found:
    """`fingerprint` is that of a backbone which no setting describes."""

    def read(format_1: bool) -> Found:
        dataset, method = settings.dataset, settings.method
        task = load_task(dataset, settings.task, settings.cache, start, format_1=format_1)
        identity = identify(settings, task, fingerprint)
        name = task.name or settings.task
        name = name or f"{task.source.name if task.source else 'model'}-{task.target.name}"
        names = dataset.name, name, method.name, settings.backbone.label
        path = settings.run_dir or default_path(settings.runs_root, identity, method, *names)
        return Found(task, name, RunFolder(path, identity, method))

    if not settings.dataset.sets_the_reading and (stored := _stored_in_format_1(settings)):
        with suppress(UdaError):
            with quietly():
                old = read(format_1=True)
            folder = old.folder
            is_same = (
                not differences(one, folder.as_stored(one), folder.defaults) for one in stored
            )
            if (folder.has_begun or settings.ckpt_path) and any(is_same):
                log.info(describe(old.task))
                log.info(
                    "This run is of format 1, and keeps that release's reading of the data. A new "
                    "run_dir reads it afresh."
                )
                return old
    return read(format_1=False)


def _stored_in_format_1(settings: Settings) -> list[Identity]:
    """The identities of such runs that these settings could mean."""
    if settings.ckpt_path:
        stored = [read_checkpoint(settings.ckpt_path).get("identity", {})]
    else:
        folders = [settings.run_dir] if settings.run_dir else settings.runs_root.glob("*")
        stored = []
        for file in (RunFiles(folder).identity_file for folder in folders):
            with suppress(UdaError, OSError):
                stored.append(read_json(file))
    own = settings.method.name, settings.seed, settings.dataset.name, None
    keys = "method", "seed", "dataset.name", "format_version"
    return [identity for identity in stored if tuple(map(identity.get, keys)) == own]
