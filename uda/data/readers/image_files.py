"""The image files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from uda.data.images.formats import is_image_name
from uda.data.readers.options import Reading
from uda.errors import UdaError


def walk_images(
    folder: str | Path, reading: Reading = Reading(), passed_over: list[str] | None = None
) -> Iterator[str]:
    """Image paths in sorted order. A link that could loop adds no folder that is read anyway.

    `passed_over` takes the links that are not followed.
    """
    top, start = Path(os.path.realpath(folder)), len(os.path.join(folder, ""))
    seen: set[Path] = set()

    def is_read_anyway(real: Path, ancestors: tuple[Path, ...]) -> bool:
        is_inside = real.is_relative_to(top) and not any(
            map(is_litter, real.relative_to(top).parts)
        )
        return is_inside or any(ancestor.is_relative_to(real) for ancestor in ancestors)

    def walk(path: str, ancestors: tuple[Path, ...], is_alias: bool = False) -> Iterator[str]:
        real = Path(os.path.realpath(path))
        is_link = bool(ancestors) and os.path.islink(path)
        is_repeat = real in seen or (is_link and is_read_anyway(real, ancestors))
        is_alias = is_alias or (is_repeat and is_link and not _holds_a_link(real))
        if is_repeat and not is_alias:
            if passed_over is not None:
                passed_over.append(path[start:])
            return
        if not is_alias:
            seen.add(real)
        for entry in entries(path):
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                yield from walk(entry.path, (*ancestors, real), is_alias)
            elif is_image_name(entry.name) and reading.takes(entry.path[start:]):
                yield entry.path

    return walk(os.fspath(folder), ())


def _holds_a_link(folder: Path) -> bool:
    inside = (os.path.join(top, name) for top, names, _ in os.walk(folder) for name in names)
    return any(map(os.path.islink, inside))


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted((e for e in found if not is_litter(e.name)), key=lambda e: e.name)
    except OSError as error:
        raise UdaError(f"Cannot read the folder {folder}: {error.strerror}.") from error


def is_litter(name: str) -> bool:
    """What notebooks, archivers and file managers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
