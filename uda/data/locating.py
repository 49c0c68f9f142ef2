"""Finding a list's images on this machine, whoever wrote the list and wherever."""

import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from uda.data.classes import simplified, some
from uda.data.domain import Domain, Sample
from uda.data.lists import read_rows
from uda.errors import UdaError

log = logging.getLogger(__name__)

PROBES = 50


def read_list(
    file: Path, root: str | Path | None = None, where: Mapping[str, str | None] | None = None
) -> Domain:
    """Paths count from `root`, by default the list's folder or one of the two above it.

    One number of leading folders may be dropped for the whole list. The working directory plays
    no part.
    """
    file = Path(os.path.abspath(file))
    rows = read_rows(file, where)
    bases = [os.path.abspath(base) for base in ([root] if root else file.parents[:3])]
    written = [row.path for row in rows]
    probes = written[:: max(1, len(written) // PROBES)]
    best, most = None, 0
    for base, dropped in _readings(written, bases, explicit=root is not None):
        found = sum(os.path.isfile(_locate(path, base, dropped)) for path in probes)
        if found > most:
            best, most = (base, dropped), found
        if 2 * most > len(probes):
            break
    if best is None:
        raise UdaError(
            f"The images of {file}, such as {written[0]!r} on line {rows[0].line}, are not under "
            f"{bases[0]}. Set dataset.lists.source.root (or .target.root) to their folder."
        )
    base, dropped = best
    if dropped:
        prefix = "/".join(_parts(written[0])[:dropped])
        log.warning(f"{file.name}: reading {prefix}/ as {base}{os.sep}.")
    samples = [
        Sample(_locate(row.path, base, dropped), row.label, row=(file, row.line)) for row in rows
    ]
    _warn_of_repeats(file, samples)
    return Domain(file.stem, samples, from_list=True)


def _readings(paths: list[str], bases: list[str], explicit: bool) -> Iterator[tuple[str, int]]:
    """Each base and number of leading folders to drop, the most literal first."""
    shared = os.path.commonprefix([_parts(path)[:-1] for path in paths])
    named = [
        row for row, part in enumerate(shared) if part.lower() not in ("images", "", ".", "..")
    ]
    for dropped in range(len(shared) + 1):
        for base in bases:
            # File names repeat across domains, so the domain's folder must stay in the match.
            drops_domain = named and dropped > named[-1]
            ends = map(simplified, Path(base).parts[-2:])
            if explicit or not drops_domain or simplified(shared[named[-1]]) in ends:
                yield base, dropped


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")


def _locate(path: str, base: str, dropped: int) -> str:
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
