"""Signals that ask a command to stop, for the processes that it has started."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from uda.errors import STOP_SIGNALS


@contextmanager
def on_stop_signals(act: Callable[[int], None]) -> Iterator[None]:
    def handler(number: int, frame: Any) -> None:
        act(number)

    earlier = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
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
