"""Domains from folders: which level holds the splits, and which the classes."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from uda.data.domain import Domain, Sample
from uda.data.inner_tables import with_inner_tables
from uda.data.reading import Reading
from uda.data.walking import entries, walk_images
from uda.errors import UdaError, some

log = logging.getLogger(__name__)

_SPLIT = re.compile(
    r"(?:(?:seg|data|images?)[_ -])?(train|val|dev|eval|test|pred|unlabel)"
    r"(?:ing|id|idation|ict|l?ed)?(?:[_ -]?(?:set|data|images?|20\d\d))?",
    re.IGNORECASE,
)


def read_folder(folder: Path, reading: Reading = Reading()) -> Domain:
    """The images under `folder`, in sorted order, labelled by a level of folders or by a table."""
    folder, links = Path(os.path.abspath(folder)), list[str]()
    paths = list(walk_images(folder, reading, links))
    if not paths:
        if (reading.include or reading.exclude) and any(walk_images(folder)):
            raise UdaError(
                f"The include and exclude patterns leave no image of {folder}. "
                f"{reading.setting('include')} and .exclude hold for this domain alone."
            )
        raise UdaError(f"No images in {folder}. Point to a folder of JPEG, PNG or similar files.")
    if links:
        log.warning(f"These links in {folder} lead to folders already read: {some(links, 4)}.")
    start, notes = len(os.path.join(folder, "")), [str(folder)]
    notes += [
        f"{name} {', '.join(p)}" for name in ("include", "exclude") if (p := getattr(reading, name))
    ]
    levels = {path: path[start:].split(os.sep)[:-1] for path in paths}
    levels, notes_on_splits = _below_splits(folder, levels, reading)
    samples = [Sample(path, _label(names, reading)) for path, names in levels.items()]
    name = folder.parent.name if folder.name == "images" else folder.name
    domain = Domain(name, samples, notes=(*notes, *notes_on_splits))
    tops = {Path(path).parents[len(names)] for path, names in levels.items()}
    if not (reading.format_1 or reading.class_level or reading.role == "predict"):
        above = {parent for top in tops for parent in top.parents if parent.is_relative_to(folder)}
        if by_table := with_inner_tables(domain, sorted(tops | above), reading):
            return by_table
    if not any(domain.labels) or reading.role == "predict":
        return domain
    if not (reading.include or reading.exclude or reading.class_level):
        _warn_of_empty_folders(tops, set(domain.labels), [str(folder / link) for link in links])
    return replace(domain, notes=(*domain.notes, _level_note(list(levels.values()), reading)))


def _below_splits(
    folder: Path, levels: dict[str, list[str]], reading: Reading
) -> tuple[dict[str, list[str]], list[str]]:
    """Each image's folders, less those that only wrap or split the domain, and notes on those."""
    notes: list[str] = []
    has_split = False
    while all(levels.values()) or not reading.format_1:
        tops = sorted({names[0] for names in levels.values() if names})
        splits = [top for top in tops if _SPLIT.fullmatch(top)]
        is_lone = len(tops) == 1 and all(levels.values())
        # Office-31 and others put an `images` level above the classes.
        is_images = all(levels.values()) and {top.lower() for top in tops} == {"images"}
        if reading.format_1:
            return {path: names[is_images:] for path, names in levels.items()}, notes
        deep = {names[0] for names in levels.values() if len(names) > 1}
        # A class may be called train or valid, so one such name among others is not enough.
        is_split = (len(splits) > 1 or splits == tops) and not deep.isdisjoint(splits)
        is_flat_split = len(splits) > 1 and splits == tops and not reading.class_level
        if (is_split or is_flat_split) and not has_split:
            taken, has_split = _chosen_splits(folder, tops, levels, reading), True
            left = [top for top in tops if top not in taken]
            notes.append(f"splits taken: {some(taken)}" + f"; left out: {some(left)}" * bool(left))
            levels = {p: n[1:] for p, n in levels.items() if not left or (n and n[0] in taken)}
        elif is_images or (is_lone and deep and reading.role == "source"):
            levels = {path: names[1:] for path, names in levels.items()}
        else:
            break
    if reading.split not in (None, "all") and not (has_split or reading.format_1):
        log.warning(f"{folder} has no split folders, so split={reading.split} chooses nothing.")
    return levels, notes


def _chosen_splits(
    folder: Path, tops: list[str], levels: dict[str, list[str]], reading: Reading
) -> list[str]:
    """A source leaves its test split unseen, a score takes that alone, and the rest take all."""
    if reading.split == "all":
        return tops
    if reading.split:
        wanted = reading.split.casefold().split("+")
        if len(taken := [top for top in tops if top.casefold() in wanted]) < len(wanted):
            raise UdaError(
                f"{reading.setting('split')}={reading.split}: {folder} has {some(tops)}. Choose "
                "one, several joined by +, or all."
            )
        return taken
    kinds = {top: match[1].lower() for top in tops if (match := _SPLIT.fullmatch(top))}
    with_classes = {names[0] for names in levels.values() if len(names) > 1} or set(tops)

    def of(*wanted: str) -> list[str]:
        return [top for top, kind in kinds.items() if kind in wanted and top in with_classes]

    if reading.role == "source":
        return of("train", "val", "dev") or tops
    if reading.role in ("target_test", "evaluate"):
        return of("test") or of("val", "dev", "eval") or tops
    return tops


def _label(names: list[str], reading: Reading) -> str | None:
    """An image that lies above the chosen level takes its own folder."""
    level = reading.class_level
    depth = len(names) if level == "last" else level if isinstance(level, int) else 1
    return names[min(depth, len(names)) - 1] if names else None


def _level_note(levels: list[list[str]], reading: Reading) -> str:
    inner = sorted({names[-1] for names in levels if len(names) > 1} - {"images"})
    if reading.class_level or not inner:
        return "classes from the folders" + f" (class_level={reading.class_level})" * bool(inner)
    outer = sorted({names[0] for names in levels if names})
    if reading.needs_labels:
        log.warning(
            f"The classes are the first level of folders ({some(outer, 4)}). To take the last "
            f"({some(inner, 4)}), set {'dataset.' * (reading.role != 'evaluate')}class_level=last."
        )
    return "classes from the first level of folders"


def _warn_of_empty_folders(tops: set[Path], filled: set[str | None], links: list[str]) -> None:
    folders = (e for top in tops for e in entries(top) if os.path.isdir(e) and e.path not in links)
    if empty := sorted({entry.name for entry in folders} - filled):
        log.warning(f"These folders of {min(tops)} hold no image, and are ignored: {some(empty)}.")
