"""Locks on a run's folder. The system drops one when its process dies, so none is ever stale."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from uda.errors import UdaError
from uda.storage.atomic import unwritable


def acquired(file: Path, patience: float = -1, if_taken: str = "") -> BaseFileLock:
    """By default it waits for ever. Any thread may release it."""
    lock = FileLock(file, thread_local=False)
    try:
        lock.acquire(timeout=patience)
    except Timeout as error:
        raise UdaError(if_taken) from error
    except OSError as error:
        raise unwritable(file.parent, error) from error
    return lock
