"""Domains from folders: which level holds the splits, and which the classes."""

import os
from dataclasses import replace
from pathlib import Path

from uda.data.domain import Domain, Sample
from uda.data.readers.folder_tables import with_inner_tables
from uda.data.readers.image_files import PassedOver, entries, is_litter, walk_images
from uda.data.readers.options import Reading
from uda.data.readers.split_folders import below_splits, split_in
from uda.data.readers.table_files import FROM_VIDEO, is_video
from uda.data.readers.table_paths import read_list
from uda.errors import UdaError, some
from uda.messages import log

ARCHIVES = {".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".zst"}


def read_folder(folder: Path, reading: Reading = Reading()) -> Domain:
    """The images under `folder`, in sorted order, labelled by a level of folders or by a table."""
    folder, passed = Path(os.path.abspath(folder)), PassedOver()
    paths = list(walk_images(folder, reading, passed))
    if not paths and passed.files[".parquet"]:
        domain = _read_shards(folder, reading, passed)
    elif not paths:
        raise _why_no_images(folder, reading, passed)
    else:
        domain = _read_images(folder, paths, reading, passed)
    if passed.links:
        links = some(passed.links, 4)
        log.warning(f"These links in {folder} lead to folders already read: {links}.")
    if reading.role == "predict":
        passed.log()
    return replace(domain, notes=(*domain.notes, *passed.notes))


def _why_no_images(folder: Path, reading: Reading, passed: PassedOver) -> UdaError:
    if passed.excluded:
        return UdaError(
            f"The include and exclude patterns leave no image of {folder}. "
            f"{reading.setting('include')} and .exclude hold for this domain alone."
        )
    found = f" ({'; '.join(passed.notes)})" if passed.notes else ""
    remedy = "Point to a folder of JPEG, PNG or similar files."
    if passed.files.keys() & ARCHIVES:
        remedy = "Unpack its archives first."
    elif any(map(is_video, passed.files)):
        remedy = f"uda reads no video. {FROM_VIDEO}"
    return UdaError(f"No images in {folder}{found}. {remedy}")


def _read_shards(folder: Path, reading: Reading, passed: PassedOver) -> Domain:
    """A Hugging Face dataset, whose files or their folders are named for their splits."""
    files = (file.relative_to(folder) for file in sorted(folder.rglob("*.parquet")))
    levels = {
        str(folder / file): [split_in([file.stem.partition("-")[0], *file.parts[:-1]])]
        for file in files
        if not any(map(is_litter, file.parts))
    }
    passed.files[".parquet"] -= len(levels)
    levels, notes, _ = below_splits(folder, levels, reading)
    own = reading.model_copy(update={"split": "all"})
    shards = [read_list(Path(file), own) for file in levels]
    notes = [f"{folder}, from {some(Path(file).name for file in levels)}", *notes]
    samples = [sample for shard in shards for sample in shard.samples]
    return replace(
        shards[0], name=folder.name, samples=samples, notes=(*notes, *shards[0].notes[1:])
    )


def _read_images(folder: Path, paths: list[str], reading: Reading, passed: PassedOver) -> Domain:
    start, notes = len(os.path.join(folder, "")), [str(folder)]
    notes += [
        f"{name} {', '.join(p)}" for name in ("include", "exclude") if (p := getattr(reading, name))
    ]
    levels = {path: path[start:].split(os.sep)[:-1] for path in paths}
    levels, notes_on_splits, is_split = below_splits(folder, levels, reading)
    samples = [Sample(path, _label(names, reading)) for path, names in levels.items()]
    name = folder.parent.name if folder.name == "images" else folder.name
    is_loose = not reading.labels_as_written
    domain = Domain(name, samples, notes=(*notes, *notes_on_splits), is_loose=is_loose)
    one_per_folder = {os.path.dirname(path): path for path in levels}.values()
    tops = {Path(path).parents[len(levels[path])] for path in one_per_folder}
    if not (reading.class_level or reading.role == "predict"):
        above = {parent for top in tops for parent in top.parents if parent.is_relative_to(folder)}
        own = reading.model_copy(update={"split": "all"}) if is_split else reading
        if by_table := with_inner_tables(domain, sorted(tops | above), own, passed):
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
        links = [str(folder / link) for link in passed.links]
        _warn_of_empty_folders(tops, set(domain.labels), links)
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
