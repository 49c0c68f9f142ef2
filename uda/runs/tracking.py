"""W&B or TensorBoard: one run per job, continued on resume, and never a reason to stop."""

import hashlib
import os
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger

from uda.messages import log
from uda.runs.config.groups import LoggerSettings
from uda.runs.config.identity import settings_used, short_hash
from uda.runs.execution import Figures
from uda.runs.lookup import Found
from uda.storage.atomic import encode, write_atomically
from uda.storage.run_files import RunFiles

CONNECT_SECONDS = 30
FINISH_SECONDS = 60  # A third of the notice that the Slurm launcher asks for before a requeue.
MAX_GROUP, MAX_JOB_TYPE = 128, 64
# By default W&B is also sent the host's and user's names, the command line, and the git remote.
PRIVATE: dict[str, Any] = {
    "host": "hidden",
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
}


class Tracker(Logger):
    """After its first failure it warns and falls silent; metrics.csv still has everything."""

    name, version = "wandb", 0

    def __init__(self, chosen: LoggerSettings, folder: Path, config: Mapping[str, Any]) -> None:
        super().__init__()
        self._folder = folder
        self._run: Any = None
        self._failed = False
        with self._guard():
            self._run = _start(chosen, folder, config)
            # W&B's own step may not go back, which a run resumed from an earlier checkpoint does.
            self._run.define_metric("*", step_metric="step")

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self._failed:
            with self._guard():
                self._run.log({**metrics, "step": step})

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The whole config was sent at the start."""

    def summarise(self, result: dict[str, Any], figures: Figures | None) -> None:
        if self._failed:
            return
        with self._guard():
            import wandb

            drawn = figures(self._folder) if figures else {}
            media = {f"figures/{name}": wandb.Image(figure) for name, figure in drawn.items()}
            if per_class := result["per_class_accuracy"]:
                rows = [list(pair) for pair in per_class.items()]
                media["per_class_accuracy"] = wandb.Table(columns=["class", "accuracy"], data=rows)
            self._run.log(media | {"step": result["steps"]})
            numbers = result | result["diagnostics"]
            self._run.summary.update(
                {f"result/{name}": v for name, v in numbers.items() if isinstance(v, float)}
            )

    def close(self, succeeded: bool) -> bool:
        """Returns whether W&B has all that was logged."""
        if self._run is not None:
            with self._guard():
                self._run.finish(exit_code=0 if succeeded else 1)
        return not self._failed

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            log.warning(f"W&B failed ({error}). The run goes on, and logs to metrics.csv.")


@contextmanager
def tracking(
    job: Found, title: str, logged: Mapping[int, Mapping[str, float]], figures: Figures | None
) -> Iterator[list[Logger]]:
    """Closes the logger however the job ends, or the next job of a sweep would log into it.

    A killed job loses what was not yet written, so its checkpoint's `logged` rows go again.
    """
    if job.settings.logger.name == "tensorboard":
        yield [board := _tensorboard(job.folder.path, logged)]
        board.finalize("success")
        return
    # Runs share a `variant` if they differ in task and seed alone.
    shared = short_hash(settings_used(job.folder.identity, {}) | {"seed": None})
    variant, folder = f"{title}, {job.settings.backbone.label}, {shared}", job.folder.path
    config = job.settings.stored() | {"task": job.name, "title": title, "variant": variant}
    tracker, closed = Tracker(job.settings.logger, folder, config), job.folder.wandb_closed
    succeeded = False
    try:
        if not closed.exists():
            for step, row in logged.items():
                tracker.log_metrics(row, step)
        closed.unlink(missing_ok=True)
        yield [tracker]
        tracker.summarise(job.folder.read_result(), figures)
        succeeded = True
    finally:
        if tracker.close(succeeded):
            with suppress(OSError):
                closed.touch()


def close_again(found: Found, figures: Figures | None) -> None:
    """For a finished run that was killed, or timed out, before W&B had all of it."""
    rows: dict[int, dict[str, float]] = {}
    for name, curve in found.folder.curves().items():
        for step, value in zip(*curve, strict=True):
            rows.setdefault(step, {})[name] = value
    with tracking(found, found.folder.read_result()["title"], dict(sorted(rows.items())), figures):
        log.info("W&B had not been given all of this run, so it is sent again.")


def _tensorboard(folder: Path, logged: Mapping[int, Mapping[str, float]]) -> Logger:
    """It starts afresh from the rows that a checkpoint has `logged`, so each step is there once."""
    for events in folder.glob("tensorboard/events.out.tfevents.*"):
        events.unlink()
    logger = TensorBoardLogger(folder, "tensorboard", version="", default_hp_metric=False)
    for step, row in logged.items():
        logger.log_metrics(row, step)
    return logger


def _start(chosen: LoggerSettings, folder: Path, config: Mapping[str, Any]) -> Any:
    import wandb

    id_file = RunFiles(folder).wandb_id
    if not id_file.exists():
        write_atomically(id_file, uuid.uuid4().hex[:16])

    def init(mode: Any) -> Any:
        return wandb.init(
            mode=mode,
            id=id_file.read_text().strip(),
            resume="allow",
            dir=folder,
            project=chosen.project,
            entity=chosen.entity,
            name=_shortened(folder.name, MAX_GROUP),
            group=_shortened(f"{config['experiment_name']}/{config['task']}", MAX_GROUP),
            job_type=_shortened(config["method"]["name"], MAX_JOB_TYPE),
            config=_without_paths(config),
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=CONNECT_SECONDS,
                finish_timeout=FINISH_SECONDS,
                finish_timeout_raises=True,
                **PRIVATE,
            ),
        )

    mode = "offline" if chosen.offline else os.environ.get("WANDB_MODE", "online")
    if mode == "disabled":
        return init(mode)
    if mode == "online" and _has_account():
        try:
            return init("online")
        except wandb.Error as error:
            log.warning(f"Cannot reach W&B ({error}).")
    runs = shlex.quote(str(folder / "wandb"))
    log.info(f"W&B is offline. To upload: wandb login && wandb sync {runs}/offline-run-*")
    return init("offline")


def _without_paths(value: Any) -> Any:
    """Of a path, only its last name is sent."""
    if isinstance(value, Mapping):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    is_path = isinstance(value, str) and (os.path.isabs(value) or value.startswith("~"))
    return Path(value).name if is_path else value


def _shortened(name: str, limit: int) -> str:
    """Names that differ only past the limit stay apart."""
    digest = hashlib.sha256(encode(name)).hexdigest()[:8]
    return name if len(name) <= limit else f"{name[: limit - 9]}-{digest}"


def _has_account() -> bool:
    import wandb

    return bool(wandb.login(prompt=False, verify=False))
