"""Weights & Biases: one run per job, continued on resume, and never a reason to stop training."""

import logging
import os
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.loggers import Logger

from uda.files import write_atomically
from uda.runs.folder import RunFolder

log = logging.getLogger(__name__)

CONNECT_SECONDS = 30


class Tracker(Logger):
    """After its first failure it warns and falls silent; metrics.csv still has everything."""

    name, version = "wandb", 0

    def __init__(self, folder: RunFolder, config: Mapping[str, Any], title: str) -> None:
        super().__init__()
        self._run: Any = None
        self._failed = False
        with self._guard():
            self._run = _start(folder, config, title)
            # W&B's own step may not go back, which a run resumed from an earlier checkpoint does.
            self._run.define_metric("*", step_metric="step")

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self._failed:
            with self._guard():
                self._run.log({**metrics, "step": step})

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The whole config was sent at the start."""

    def summarise(self, result: dict[str, Any], details: dict[str, Any], folder: RunFolder) -> None:
        if self._failed:
            return
        with self._guard():
            import wandb

            from uda.evaluation.figures import run_figures

            figures = run_figures(folder.curves(), details)
            media = {f"figures/{name}": wandb.Image(figure) for name, figure in figures.items()}
            if per_class := result["per_class_accuracy"]:
                rows = [list(pair) for pair in per_class.items()]
                media["per_class_accuracy"] = wandb.Table(columns=["class", "accuracy"], data=rows)
            self._run.log(media | {"step": result["steps"]})
            numbers = result | result["diagnostics"]
            self._run.summary.update(
                {f"result/{name}": v for name, v in numbers.items() if isinstance(v, float)}
            )

    def close(self, succeeded: bool) -> None:
        if self._run is not None:
            with self._guard():
                self._run.finish(exit_code=0 if succeeded else 1)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            log.warning(f"W&B failed ({error}). Training goes on, and logs to metrics.csv.")


@contextmanager
def tracking(
    folder: RunFolder, config: Mapping[str, Any], title: str, enabled: bool
) -> Iterator[Tracker | None]:
    """Closes the W&B run however the job ends, or the next job of a sweep would log into it."""
    if not enabled or folder.settings.logger.name != "wandb":
        yield None
        return
    tracker, succeeded = Tracker(folder, config, title), False
    try:
        yield tracker
        succeeded = True
    finally:
        tracker.close(succeeded)


def _start(folder: RunFolder, config: Mapping[str, Any], title: str) -> Any:
    import wandb

    settings, id_file = folder.settings, folder.path / "wandb_id"
    if not id_file.exists():
        write_atomically(id_file, uuid.uuid4().hex[:16])

    def init(mode: Any) -> Any:
        return wandb.init(
            mode=mode,
            id=id_file.read_text().strip(),
            resume="allow" if mode == "online" else None,
            dir=folder.path,
            project=settings.logger.project,
            entity=settings.logger.entity,
            name=folder.path.name,
            group=f"{settings.experiment_name}/{folder.task}",
            job_type=settings.method.name,
            config={**config, "task": folder.task, "title": title},
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=CONNECT_SECONDS),
        )

    mode = "offline" if settings.logger.offline else os.environ.get("WANDB_MODE", "online")
    if mode == "disabled":
        return init(mode)
    if mode == "online" and _has_account():
        try:
            return init("online")
        except wandb.Error as error:
            log.warning(f"Cannot reach W&B ({error}).")
    runs = shlex.quote(str(folder.path / "wandb"))
    log.info(f"W&B is offline. To upload: wandb login && wandb sync {runs}/offline-run-*")
    return init("offline")


def _has_account() -> bool:
    import wandb

    return bool(wandb.login(prompt=False, verify=False))
