"""The one logger through which uda speaks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_quiet = ContextVar("is_quiet", default=False)

log = logging.getLogger("uda")
log.addFilter(lambda record: not _is_quiet.get())


@contextmanager
def quietly() -> Iterator[None]:
    """For a reading that may be thrown away. Other threads go on speaking."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)
