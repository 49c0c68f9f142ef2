"""Failures that are not bugs, and so end in a message instead of a traceback."""

import difflib
from collections.abc import Iterable


class UdaError(Exception):
    """A mistake in files or settings. The message names the cause and the remedy."""


class Missing(UdaError):
    """A setting names a file that is not there."""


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


def some(names: Iterable[str], limit: int = 8, between: str = ", ") -> str:
    """A few of `names` and a count of the rest, so that no message grows with the data."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return between.join(names[:limit]) + more


def nearest(name: str, known: Iterable[str], at_least: float = 0) -> str | None:
    """The one of `known` most like `name`, whatever its case. Likeness runs from 0 to 1."""
    spellings = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=at_least)
    return spellings[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str], prefix: str = "", at_least: float = 0) -> str:
    """A sentence to end a message with, after a space, or nothing if no name is near enough."""
    close = nearest(name, known, at_least)
    return f" Did you mean {prefix}{close}?" if close else ""
