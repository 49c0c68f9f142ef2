"""Jobs of a sweep side by side, in the workers of Hydra's joblib launcher.

The sweep's process leaves a `SweepPlan` in the environment. Each worker then takes a GPU, and each
job its share of the cores and the memory, by locking files in the sweep's folder.
"""

import functools
import itertools
import json
import math
import multiprocessing
import os
import threading
import time
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import psutil
from filelock import BaseFileLock, FileLock, Timeout
from omegaconf import DictConfig

from uda.commands.processes.capacity import IMAGE_BYTES, JOB_BYTES, free_memory, usable_cores
from uda.errors import Stopped
from uda.ranks import launcher
from uda.signals import handle, on_stop_signals, pass_on
from uda.storage.atomic import write_atomically

if TYPE_CHECKING:
    from uda.runs.config.settings import Settings

VARIABLE = "UDA_SWEEP"
PLACING = "trainer", "trainer.accelerator", "trainer.devices"


class SweepPlan(NamedTuple):
    """`gpus` are names for CUDA_VISIBLE_DEVICES. `is_ours` says that the user chose no number."""

    folder: str
    workers: int
    is_ours: bool
    gpus: list[str]
    cores: int
    memory: int

    @property
    def stop_file(self) -> Path:
        return Path(self.folder, "stopped")

    def seats_for(self, settings: "Settings", images: int) -> int:
        """A job on images uses all cores well, and one on many features needs others' memory."""
        if not self.is_ours:
            return 0
        if not (self.gpus or settings.backbone.is_cached):
            return self.workers
        needed = JOB_BYTES + images * IMAGE_BYTES
        return min(math.ceil(needed * self.workers / self.memory), self.workers)


def make_plan(config: DictConfig, asked: int, jobs: int, swept: Collection[str]) -> SweepPlan:
    """Unless a number is `asked` for: a job for each GPU, or else a frozen job for each core."""
    import joblib
    import torch

    trainer = config.trainer
    places_itself = trainer.devices != 1 or launcher() or any(key in swept for key in PLACING)
    count = (
        0 if places_itself or trainer.accelerator in ("cpu", "mps") else torch.cuda.device_count()
    )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else list(map(str, range(count))))[:count]
    cores, memory = usable_cores(), free_memory()
    if asked:
        workers = joblib.effective_n_jobs(asked)
    elif places_itself or trainer.accelerator == "mps" or not (gpus or config.backbone.frozen):
        workers = 1
    else:
        workers = min(len(gpus) or cores, memory // JOB_BYTES)
    folder = os.path.abspath(config.hydra.sweep.dir)
    return SweepPlan(folder, max(1, min(workers, jobs)), not asked, gpus, cores, memory)


@contextmanager
def leading(plan: SweepPlan) -> Iterator[None]:
    """Joblib would answer a signal by killing its workers, before they have saved."""
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        write_atomically(plan.stop_file, "")
        pass_on(number, multiprocessing.active_children())

    os.environ[VARIABLE] = json.dumps(plan)
    try:
        with on_stop_signals(stop), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A worker stopped")  # Replaced, for having grown.
            yield
    finally:
        del os.environ[VARIABLE]
        if received:
            raise Stopped(received[0])


class Worker:
    """A process that takes one job after another. A signal stops its job, and never the process."""

    def __init__(self, plan: SweepPlan) -> None:
        self.plan, self._seats, self._is_busy = plan, ExitStack(), False
        handle(self._stop)
        threading.Thread(target=_exit_with, args=[psutil.Process().parent()], daemon=True).start()
        if len(plan.gpus) > 1:
            self._place, number = self._first_free("worker", itertools.count())
            os.environ["CUDA_VISIBLE_DEVICES"] = plan.gpus[number % len(plan.gpus)]

    @staticmethod
    @functools.cache
    def here() -> "Worker | None":
        planned = os.environ.pop(VARIABLE, None)
        return Worker(SweepPlan(*json.loads(planned))) if planned else None

    @contextmanager
    def on_a_job(self) -> Iterator[None]:
        """A stopped job ends quietly, or joblib would kill the others while they save."""
        with suppress(Stopped), self._seats:
            self._is_busy = True
            try:
                yield
            finally:
                self._is_busy = False

    def make_room(self, settings: "Settings", images: int) -> None:
        """Wait for as many seats as the job needs, and take their cores."""
        import torch

        plan = self.plan
        seats = plan.seats_for(settings, images)
        with FileLock(Path(plan.folder, "queue.lock")):  # Or two could each hold half for ever.
            for _ in range(seats):
                lock, _ = self._first_free("seat", _again_and_again(plan.workers))
                self._seats.callback(lock.release)
        torch.set_num_threads(max(1, plan.cores * max(seats, 1) // plan.workers))

    def _first_free(self, name: str, numbers: Iterator[int]) -> tuple[BaseFileLock, int]:
        while True:
            lock = FileLock(Path(self.plan.folder, f"{name}-{(number := next(numbers))}.lock"))
            with suppress(Timeout):
                lock.acquire(blocking=False)
                return lock, number

    def _stop(self, number: int) -> None:
        if self._is_busy:
            self._is_busy = False  # Ctrl-C arrives twice: from the terminal, and from the sweep.
            raise Stopped(number)


def _again_and_again(count: int) -> Iterator[int]:
    while True:
        yield from range(count)
        time.sleep(0.1)


def _exit_with(parent: psutil.Process) -> None:
    while os.getppid() == parent.pid and parent.is_running():
        time.sleep(0.5)
    os._exit(1)
