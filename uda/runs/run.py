"""One run: find its folder, and then start it, resume it or skip it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uda.answers.home import standing
from uda.data.domain import Task
from uda.errors import UdaError
from uda.ranks import rank
from uda.runs.config.settings import Settings
from uda.runs.legacy import named_run
from uda.runs.lookup import find_run
from uda.runs.repair import follow_moved_images, is_whole, set_damage_aside
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:  # A finished run is found and skipped without torch.
    from torch import nn

    from uda.runs.execution import Figures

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
        return RunFiles.model_at(self.folder)


def start_or_resume(
    settings: Settings,
    own_backbone: "nn.Module | None" = None,
    figures: "Figures | None" = None,
    before_work: BeforeWork | None = None,
) -> Run:
    """Under DDP, every rank calls this. `figures` draws a finished folder, for W&B."""
    found = find_run(settings, own_backbone)
    settings, task, folder = found.settings, found.task, found.folder
    folder.refuse_another_run()
    if is_first := rank() == 0:
        folder.put_head_in_place()
    if is_whole(folder, settings.save_model):
        if is_first:
            follow_moved_images(folder, task.target, settings.stored())
            is_open = folder.wandb_id.exists() and not folder.wandb_closed.exists()
            if is_open and settings.logger.name == "wandb" and not named_run(folder.path, None):
                from uda.runs.tracking import close_again

                close_again(found, figures)
        return Run(folder.path, skipped=True)
    if settings.embedding == "int8" and not folder.has_begun:
        raise UdaError("embedding=int8 can move the accuracy by many points. Leave it out.")
    if before_work:
        before_work(settings, task)
    from uda.runs.execution import execute, learner_for, make_model_from_head

    if is_whole(folder, with_model=False) and make_model_from_head(found):
        return Run(folder.path, skipped=True)
    learner = learner_for(found)
    with folder.claimed() if is_first else nullcontext():
        if is_whole(folder, settings.save_model):
            return Run(folder.path, skipped=True)
        if is_first:
            set_damage_aside(folder)
        execute(learner, figures)
    return Run(folder.path)
