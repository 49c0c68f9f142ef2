"""The loaders of batches, and the lives of their workers."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from uda.data.batches.batch import SourceBatch, StepBatches, Stored, Stream
from uda.data.batches.sampler import StepSampler
from uda.data.batches.splits import Split
from uda.errors import UdaError
from uda.signals import STOP_SIGNALS

T = TypeVar("T")


class StepLoader:
    """A DataLoader that Lightning leaves as it is: it is sharded, and resumable, already.

    For a `gpu` and with no workers, a thread reads each batch during the step before it.
    """

    def __init__(
        self, batches: StepBatches, steps: StepSampler, workers: int, gpu: torch.device | None
    ) -> None:
        self._length, self._gpu = len(steps), gpu
        self._reads_ahead = bool(gpu) and not workers and batches.suits_a_thread
        self._loader: Any = DataLoader(
            batches,
            batch_size=None,
            sampler=steps,
            collate_fn=_as_is,
            num_workers=workers,
            persistent_workers=workers > 0,  # Where they are spawned, each start takes seconds.
            worker_init_fn=_follow_the_parent,
            multiprocessing_context=_start_method() if workers else None,
            pin_memory=bool(gpu),
        )

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[Stream, Stored]]:
        batches = iter(self._loader)
        if self._reads_ahead:  # A new thread would pin memory through the first GPU.
            batches = one_ahead(batches, partial(torch.cuda.set_device, self._gpu))
        return map(_unless_failed, batches)

    def close(self) -> None:
        """The workers end with the last reference to their loader."""
        self._loader = None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The trainer's step count is the only position there is."""


class InOrder:
    """A whole split as it is evaluated, with −1 for no label. Every rank gets all of it."""

    def __init__(self, split: Split, batch_size: int) -> None:
        self._split, self._batches = split, torch.arange(len(split.labels)).split(batch_size)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[SourceBatch]:
        _, inputs, labels = self._split
        for rows in self._batches:
            yield SourceBatch(inputs.finish(inputs.read(rows.tolist())), labels[rows])


def one_ahead(items: Iterator[T], prepare_thread: Callable[[], object]) -> Iterator[T]:
    with ThreadPoolExecutor(1, initializer=prepare_thread) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def _start_method() -> str:
    """In a job of a parallel sweep the default is joblib's own, which cannot start torch's."""
    own, known = multiprocessing.get_start_method(), multiprocessing.get_all_start_methods()
    return own if own in known else known[0]


def _unless_failed(batch: dict[Stream, Stored] | UdaError) -> dict[Stream, Stored]:
    if isinstance(batch, UdaError):
        raise batch
    return batch


def _as_is(batch: Any) -> Any:
    return batch


def _follow_the_parent(worker: int) -> None:
    # A signal sent to the whole process group must not kill workers before the run has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Torch's own watch misses a parent that is killed early, or that used a fork server."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
