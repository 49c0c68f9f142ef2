"""Domains from folders: which level holds the splits, and which the classes."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from uda.data.domain import Domain, Sample
from uda.data.readers.folder_tables import with_inner_tables
from uda.data.readers.image_files import entries, walk_images
from uda.data.readers.options import Reading
from uda.data.readers.split_folders import below_splits
from uda.errors import UdaError, some

log = logging.getLogger(__name__)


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
    levels, notes_on_splits, is_split = below_splits(folder, levels, reading)
    samples = [Sample(path, _label(names, reading)) for path, names in levels.items()]
    name = folder.parent.name if folder.name == "images" else folder.name
    domain = Domain(name, samples, notes=(*notes, *notes_on_splits))
    one_per_folder = {os.path.dirname(path): path for path in levels}.values()
    tops = {Path(path).parents[len(levels[path])] for path in one_per_folder}
    if not (reading.class_level or reading.role == "predict"):
        above = {parent for top in tops for parent in top.parents if parent.is_relative_to(folder)}
        own = reading.model_copy(update={"split": "all"}) if is_split else reading
        if by_table := with_inner_tables(domain, sorted(tops | above), own):
            return by_table
    if reading.label_column:
        raise UdaError(
            f"{reading.setting('label_column')} is set, but no table in {folder} gives labels. "
            "Give the table's path, or leave the setting out."
        )
    if reading.split not in (None, "all") and not is_split:
        log.warning(f"{folder} has no split folders, so split={reading.split} chooses nothing.")
    if not any(domain.labels) or reading.role == "predict":
        return domain
    if not (reading.include or reading.exclude or reading.class_level):
        _warn_of_empty_folders(tops, set(domain.labels), [str(folder / link) for link in links])
    return replace(domain, notes=(*domain.notes, _level_note(list(levels.values()), reading)))


def _label(names: list[str], reading: Reading) -> str | None:
    """An image that lies above the chosen level takes its own folder."""
    level = reading.class_level
    depth = len(names) if level == "last" else level if isinstance(level, int) else 1
    return names[min(depth, len(names)) - 1] if names else None


def _level_note(levels: list[list[str]], reading: Reading) -> str:
    inner = sorted({names[-1] for names in levels if len(names) > 1} - {"images"})
    if reading.class_level or not inner:
        level = f" (class_level={reading.class_level})" if inner else ""
        return f"classes from the folders{level}"
    outer = sorted({names[0] for names in levels if names})
    if reading.needs_labels:
        setting = "class_level" if reading.role == "evaluate" else "dataset.class_level"
        log.warning(
            f"The classes are the first level of folders ({some(outer, 4)}). To take the last "
            f"({some(inner, 4)}), set {setting}=last."
        )
    return "classes from the first level of folders"


def _warn_of_empty_folders(tops: set[Path], filled: set[str | None], links: list[str]) -> None:
    folders = (e for top in tops for e in entries(top) if os.path.isdir(e) and e.path not in links)
    if empty := sorted({entry.name for entry in folders} - filled):
        log.warning(f"These folders of {min(tops)} hold no image, and are ignored: {some(empty)}.")
