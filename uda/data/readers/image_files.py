"""The image files under a folder, and a count of all else that lies there."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from uda.data.images.formats import extension_of, is_image_file
from uda.data.readers.options import Reading
from uda.errors import UdaError, some
from uda.messages import log


@dataclass
class PassedOver:
    """Other files by extension, the links that are not followed, and counts of the rest."""

    files: Counter[str] = field(default_factory=Counter)
    links: list[str] = field(default_factory=list)
    hidden: int = 0
    excluded: int = 0

    @property
    def notes(self) -> list[str]:
        kinds = [f"{n:,} {kind or 'with no extension'}" for kind, n in (+self.files).most_common()]
        notes = [f"files passed over: {some(kinds, 20)}"] if kinds else []
        if self.hidden:
            notes.append(f"hidden files and folders passed over: {self.hidden:,}")
        if self.excluded:
            notes.append(f"images that the patterns leave out: {self.excluded:,}")
        return notes

    def log(self) -> None:
        """For predicting, which has no summary."""
        for note in self.notes:
            log.info(f"{note[0].upper()}{note[1:]}.")


def walk_images(
    folder: str | Path, reading: Reading = Reading(), passed_over: PassedOver | None = None
) -> Iterator[str]:
    """Image paths in sorted order. A link that could loop adds no folder that is read anyway."""
    passed = passed_over or PassedOver()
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
            passed.links.append(path[start:])
            return
        if not is_alias:
            seen.add(real)
        for entry in entries(path, with_litter=True):
            if is_litter(entry.name):
                passed.hidden += 1
            elif os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                yield from walk(entry.path, (*ancestors, real), is_alias)
            elif not is_image_file(entry.path):
                passed.files[extension_of(entry.name)] += 1
            elif reading.takes(entry.path[start:]):
                yield entry.path
            else:
                passed.excluded += 1

    return walk(os.fspath(folder), ())


def count_images(folder: str | Path, reading: Reading) -> int:
    """It also says what is passed over, if there are any."""
    passed = PassedOver()
    if count := sum(1 for _ in walk_images(folder, reading, passed)):
        passed.log()
    return count


def _holds_a_link(folder: Path) -> bool:
    inside = (os.path.join(top, name) for top, names, _ in os.walk(folder) for name in names)
    return any(map(os.path.islink, inside))


def entries(folder: str | Path, with_litter: bool = False) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted(
                (e for e in found if with_litter or not is_litter(e.name)), key=lambda e: e.name
            )
    except OSError as error:
        raise UdaError(f"Cannot read the folder {folder}: {error.strerror}.") from error


def is_litter(name: str) -> bool:
    """What notebooks, archivers and file managers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
