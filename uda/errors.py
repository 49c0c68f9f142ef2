"""Failures that are not bugs, and so end in a message instead of a traceback."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UdaError(Exception):
    """A mistake in files or settings. The message names the cause and the remedy."""


class Diverged(UdaError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"Training diverged: NaN or infinity in {what}. The last good checkpoint, if any, is "
            "untouched. Try a lower method.lr, or trainer.precision=32-true."
        )


class Stopped(SystemExit):
    """A signal ended the run after it had saved. Exits as a shell would, with 128 + signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number


def some(names: Iterable[str], limit: int = 8) -> str:
    """A few of `names` and a count of the rest, so that no message grows with the data."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


@contextmanager
def quietly() -> Iterator[None]:
    """For a reading that may be thrown away."""
    logger = logging.getLogger("uda")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
