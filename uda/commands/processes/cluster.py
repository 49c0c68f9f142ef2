"""Under Slurm or torchrun: going back into the queue, and keeping a sweep's ranks on one job."""

import functools
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from uda.commands.console import print_error
from uda.errors import Stopped, UdaError
from uda.messages import log
from uda.ranks import launcher, rank
from uda.signals import REQUEUE_SIGNALS, handle

# For the others to fail too. The first rank may need a minute to close its W&B run.
PATIENCE = timedelta(seconds=90)


@contextmanager
def requeueing(submitits: Any = None) -> Iterator[None]:
    """A run that has saved on Slurm's notice is requeued, by `submitits` handler if it has one."""
    try:
        yield
    except Stopped as stop:
        if stop.signal_number in REQUEUE_SIGNALS:
            try:
                if submitits:
                    submitits(signal.SIGUSR2, None)
                elif rank() == 0 and (job := os.environ.get("SLURM_JOB_ID")):
                    log.warning(f"Putting job {job} back in the queue.")
                    subprocess.run(["scontrol", "requeue", job], timeout=60)
            finally:
                _leave_together()
        raise


def stop_on_signals() -> None:
    """Outside training there is nothing to save, but a sweep and a tracker still have to close."""

    def stop(number: int) -> None:
        raise Stopped(number)

    numbers = signal.SIGTERM, *REQUEUE_SIGNALS
    handle(stop, [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL])


def end_job_together(number: int, has_failed: bool) -> None:
    """A rank that has failed alone exits, or its next job would answer the others' collectives."""
    if not launcher():
        return
    store, ranks = _store()
    own = f"uda/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{number}"
    try:
        for stage in ("ended", "agreed"):
            store.set(f"{own}/{stage}/{rank()}", "")
            patience = PATIENCE if has_failed or stage == "agreed" else timedelta(days=1)
            store.wait([f"{own}/{stage}/{other}" for other in range(ranks)], patience)
    except RuntimeError:
        print_error(UdaError("A rank has failed alone, so the sweep ends. Its command resumes it."))
        sys.exit(1)
    with suppress(RuntimeError):  # The first rank holds the store, and so has to leave last.
        store.set(f"{own}/left/{rank()}", "")
        store.wait([f"{own}/left/{other}" for other in range(0 if rank() else ranks)], PATIENCE)


@functools.cache
def _store() -> tuple[Any, int]:
    """The one that the process group uses, and the number of ranks."""
    import torch.distributed as dist

    if launcher() == "srun":
        from uda.runs.training.trainer import SlurmTask

        os.environ["MASTER_ADDR"] = (task := SlurmTask()).main_address
        os.environ["MASTER_PORT"] = str(task.main_port)
    ranks = int(os.environ["SLURM_NTASKS" if launcher() == "srun" else "WORLD_SIZE"])
    return next(dist.rendezvous("env://", rank(), ranks))[0], ranks


def _leave_together() -> None:
    """Slurm may end the whole job when one rank exits, before the first has requeued it."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_initialized():
        with suppress(RuntimeError):
            dist.barrier()
