"""The signals that ask a run to stop."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Slurm's notice of a time limit: by custom the first with Lightning, and the second with submitit.
REQUEUE_SIGNALS = [getattr(signal, s) for s in ("SIGUSR1", "SIGUSR2") if hasattr(signal, s)]
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, *REQUEUE_SIGNALS]
TIME_UP = 14  # SIGALRM's number, with which `trainer.max_time` stops a run. It is never sent.


def handle(act: Callable[[int], None], numbers: Iterable[int] = STOP_SIGNALS) -> dict[int, Any]:
    """Returns the earlier handlers. Only the main thread can take signals."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.signal(number, lambda got, _: act(got)) for number in numbers}


@contextmanager
def on_stop_signals(act: Callable[[int], None]) -> Iterator[None]:
    earlier = handle(act)
    try:
        yield
    finally:
        for number, before in earlier.items():
            signal.signal(number, before)


def pass_on(number: int, processes: Iterable[Any]) -> None:
    """`processes` are children that have not ended, each with a `pid`."""
    if sys.platform == "win32" and number == signal.SIGINT:
        return  # It cannot be sent there, and the console gives it to every process.
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)
