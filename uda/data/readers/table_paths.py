"""Finding a list's images on this machine, whoever wrote the list and wherever."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from uda.data.domain import Domain, Sample
from uda.data.images.formats import is_image_file
from uda.data.labels.names import simplified, ungarbled
from uda.data.readers.loose_names import Folders, as_path, search
from uda.data.readers.options import Reading
from uda.data.readers.table_columns import Row
from uda.data.readers.table_files import SEPARATORS
from uda.data.readers.tables import read_rows
from uda.errors import UdaError, some
from uda.messages import log

PROBES = 50


def read_list(file: Path, reading: Reading) -> Domain:
    """Paths count from the root, by default the list's folder or one of the two above it.

    One number of leading folders may be dropped for the whole list. Failing that, the files are
    searched for below the list. The working directory plays no part.
    """
    file = Path(os.path.abspath(file))
    rows, notes = read_rows(file, reading)
    base, located = _locate(file, rows, reading)
    samples = []
    for row, (path, *rivals) in zip(rows, located, strict=True):
        kept = [p for p in (path, *rivals) if reading.takes(p.removeprefix(base + os.sep))]
        if len(kept) > 1:
            raise UdaError(
                f"{file}, line {row.line}: {row.path} could be any of {some(kept, 4)}. Write more "
                f"of its path, set {reading.setting('root')} to the right folder, or leave the "
                f"others out with {reading.setting('exclude')}=PATTERN."
            )
        samples += [
            Sample(path, row.label, row=(file, row.line), subject=row.subject) for path in kept
        ]
    if not samples:
        raise UdaError(f"The include and exclude patterns leave no image of {file}.")
    if len(samples) < len(rows):
        notes.append(f"patterns leave out {len(rows) - len(samples):,} rows")
    _warn_of_repeats(file, samples)
    is_loose = not reading.labels_as_written
    notes = [f"{file}, with its images under {base}", *notes]
    return Domain(file.stem, samples, True, tuple(notes), from_table=True, is_loose=is_loose)


def _locate(file: Path, rows: list[Row], reading: Reading) -> tuple[str, list[list[str]]]:
    """The folder of the images, and each row's possible files, or else where it was looked for."""
    root, folders = reading.root and reading.root.expanduser(), Folders()
    bases = [os.path.abspath(base) for base in ([root] if root else file.parents[:3])]
    written = [as_path(row.path) for row in rows]

    def literally(path: str) -> list[str]:
        return [path] if is_image_file(path) and os.path.isfile(path) else []

    def loosely(path: str) -> list[str]:
        return literally(path) or folders.find(path) or folders.find(ungarbled(path))

    share, base, dropped = _best_start(written, bases, bool(root), literally)
    if share < 0.5 and (loose := _best_start(written, bases, bool(root), loosely))[0] > share:
        share, base, dropped = loose
    if share < 0.5:
        shared = _shared_folders(written)
        kept = max((row for row, part in enumerate(shared) if _is_named(part)), default=len(shared))
        tails = ["/".join(_parts(path)[kept:]) for path in written]
        top, found = search(tails, file, reading.model_copy(update={"root": root}))
        if sum(map(bool, found)) > 2 * share * len(rows):
            if not (reading.include or reading.exclude):  # Patterns count from the folder searched.
                top = os.path.commonpath([os.path.dirname(p) for paths in found for p in paths])
            return top, [f or [os.path.join(top, t)] for f, t in zip(found, tails, strict=True)]
    if not share:
        has_cells = any(all(mark in path for path in written) for mark in SEPARATORS)
        hint = " If the label comes first, add a header such as label,path." if has_cells else ""
        if not rows[0].path.isascii():
            hint += f" If that name is garbled, set {reading.setting('encoding')}=NAME."
        raise UdaError(
            f"The images of {file}, such as {rows[0].path[:100]!r} on line {rows[0].line}, are "
            f"not under {bases[0]}. Set {reading.setting('root')} to their folder.{hint}"
        )
    if dropped:
        prefix = "/".join(_parts(written[0])[:dropped])
        log.warning(f"{file.name}: reading {prefix}/ as {base}{os.sep}.")
    paths = (_joined(path, base, dropped) for path in written)
    return base, [loosely(path) or [path] for path in paths]


def _best_start(
    paths: list[str], bases: list[str], explicit: bool, find: Callable[[str], list[str]]
) -> tuple[float, str, int]:
    """The share of some paths that is found, under which base, less how many leading folders."""
    probes, best = paths[:: max(1, len(paths) // PROBES)], (0.0, bases[0], 0)
    for base, dropped in _starts(paths, bases, explicit):
        share = sum(bool(find(_joined(path, base, dropped))) for path in probes) / len(probes)
        if share > best[0]:
            best = share, base, dropped
        if share > 0.5:
            break
    return best


def _starts(paths: list[str], bases: list[str], explicit: bool) -> Iterator[tuple[str, int]]:
    """Each base and number of leading folders to drop, the most literal first."""
    shared = _shared_folders(paths)
    named = [row for row, part in enumerate(shared) if _is_named(part)]
    for dropped in range(len(shared) + 1):
        for base in bases:
            # File names repeat across domains, so the domain's folder must stay in the match.
            drops_domain = named and dropped > named[-1]
            ends = map(simplified, Path(base).parts[-2:])
            if explicit or not drops_domain or simplified(shared[named[-1]]) in ends:
                yield base, dropped


def _shared_folders(paths: list[str]) -> list[str]:
    return list(os.path.commonprefix([_parts(path)[:-1] for path in paths]))


def _is_named(folder: str) -> bool:
    return folder.lower() not in ("images", "", ".", "..")


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")


def _joined(path: str, base: str, dropped: int) -> str:
    if not dropped and "\\" in path and os.path.isfile(literal := os.path.join(base, path)):
        return os.path.normpath(literal)
    return os.path.normpath(os.path.join(base, "/".join(_parts(path)[dropped:])))


def _warn_of_repeats(file: Path, samples: list[Sample]) -> None:
    labels: dict[str, str | None] = {}
    conflicts = {s.path for s in samples if labels.setdefault(s.path, s.label) != s.label}
    if conflicts:
        log.warning(
            f"{file.name} gives {len(conflicts)} images more than one label; every row is kept: "
            f"{some(sorted(conflicts), 3)}."
        )
