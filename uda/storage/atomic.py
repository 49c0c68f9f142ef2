"""Writes that leave either the old file or the whole new one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from uda.errors import UdaError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `path` once the block has ended without error.

    As with an ordinary write, a symbolic link is written through, and the file keeps its mode.
    """
    real = Path(os.path.realpath(path))
    # Beside the target: a rename is atomic only within one file system.
    partial = real.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            with suppress(OSError):  # There is no earlier file, or the disk has no modes.
                shutil.copymode(real, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    with replacing(path) as file:
        file.write(encode(content) if isinstance(content, str) else content)


def encode(text: str) -> bytes:
    """UTF-8, with file names that are not valid UTF-8 given back as the bytes they were."""
    return text.encode(errors="surrogateescape")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> UdaError:
    return UdaError(
        f"Cannot write {path}: {error.strerror or error}. Free some disk space or choose a "
        "writable place, then run the same command again. Earlier files are untouched."
    )
