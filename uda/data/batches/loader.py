"""The loader of training batches, and the lives of its workers."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from uda.data.batches.batch import StepBatches, Stored, Stream
from uda.data.batches.sampler import StepSampler
from uda.errors import UdaError


class StepLoader:
    """A DataLoader that Lightning leaves as it is: it is sharded, and resumable, already."""

    def __init__(self, batches: StepBatches, steps: StepSampler, workers: int, pin: bool) -> None:
        self._length = len(steps)
        self._loader: Any = DataLoader(
            batches,
            batch_size=None,
            sampler=steps,
            collate_fn=_as_is,
            num_workers=workers,
            persistent_workers=workers > 0,  # Where they are spawned, each start takes seconds.
            worker_init_fn=_follow_the_parent,
            pin_memory=pin,
        )

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[Stream, Stored]]:
        return map(_unless_failed, self._loader)

    def close(self) -> None:
        """The workers end with the last reference to their loader."""
        self._loader = None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The trainer's step count is the only position there is."""


def _unless_failed(batch: dict[Stream, Stored] | UdaError) -> dict[Stream, Stored]:
    if isinstance(batch, UdaError):
        raise batch
    return batch


def _as_is(batch: Any) -> Any:
    return batch


def _follow_the_parent(worker: int) -> None:
    # A signal sent to the whole process group must not kill workers before the run has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Torch's own watch misses a parent that is killed early, or that used a fork server."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
