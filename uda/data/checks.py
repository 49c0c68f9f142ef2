"""A task, checked before training: every image can be read, and the classes match."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from uda.data.domain import Domain, Task
from uda.data.images.decoding import FULL, Decoding
from uda.data.images.faults import MISSING, Fault, decoded_as, inspect_images, listing
from uda.data.images.pixel_ranges import Facts
from uda.data.labels.answers import match_answers, without_scoring_answers
from uda.data.labels.classes import (
    UNKNOWN,
    class_names,
    match,
    numbering_of,
    with_folder_names,
)
from uda.data.labels.names import simplified
from uda.data.readers.feature_files import feature_width, read_as
from uda.data.summary import describe, warn_of_oddities
from uda.errors import UdaError
from uda.messages import log


def check_task(
    task: Task,
    cache_dir: Path,
    skip_unreadable: bool = False,
    unknown: bool | None = None,
    decoding: Decoding = Decoding(),
    say: Callable[[str], None] = log.info,
) -> Task:
    """Name all faults at once, choose each domain's decoding, and `say` what was read."""
    task = replace(task, source=task.source and _labelled_rows(task.source))
    try:
        task = check_images(task, cache_dir, skip_unreadable, unknown, decoding)
        task = match_classes(task, unknown)
    finally:
        say(describe(task))
    warn_of_oddities(task)
    return task


def check_images(
    task: Task,
    cache_dir: Path | None,
    skip_unreadable: bool = False,
    unknown: bool | None = None,
    decoding: Decoding = Decoding(),
) -> Task:
    if feature_width(task):
        splits: Any = {name: read_as(one, decoding) for name, one in task.splits.items()}
        return replace(task, **splits)
    decoding, found = _inspect(task, decoding, cache_dir)
    if faults := [one for own in found.values() for one in own if isinstance(one, Fault)]:
        _report(faults, task, skip_unreadable, unknown)
    return _decoded(task, found, decoding)


def match_classes(task: Task, unknown: bool | None = None) -> Task:
    """Settle the model's classes, and give every split their names.

    They are the source's, then those that the user's answers add, then `unknown`. That class
    is there if `unknown` is true, or if it is None and the task or an answer has it.
    """
    source = task.source and with_folder_names(task.source)
    classes = class_names(source) if source else list(task.classes or ())
    known = set(map(simplified, classes))
    classes += [name for name in task.classes or () if simplified(name) not in known]
    may_add, unknown = unknown is not False, unknown or task.has_unknown
    if unknown and (taken := [name for name in classes if simplified(name) == UNKNOWN]):
        raise UdaError(
            f"The source has a class named {taken[0]}, which dataset.unknown=true needs for "
            "itself. Rename the class, for instance with dataset.class_map."
        )
    answers = task.target_labelled
    if answers:
        answers, added = match_answers(answers, classes, may_add)
        unknown = unknown or UNKNOWN in added
        classes += [name for name in added if name != UNKNOWN]
    numbering = numbering_of(task.source) if task.source else {}
    task = replace(
        task,
        source=source,
        target=match(task.target, classes, numbering, unknown),
        target_test=task.target_test and match(task.target_test, classes, numbering, unknown),
        target_labelled=answers or None,
        classes=[*classes, UNKNOWN] if unknown else classes,
        has_unknown=unknown,
    )
    return without_scoring_answers(task) if answers else task


def _labelled_rows(source: Domain) -> Domain:
    rows = [row for row, label in enumerate(source.labels) if label is not None]
    if not source.from_table or len(rows) in (0, len(source)):
        return source
    first = next(sample for sample in source.samples if sample.label is None)
    log.warning(
        f"Left out {len(source) - len(rows):,} source images with no label, such as {first.place}."
    )
    return source.subset(rows)


def _inspect(
    task: Task, decoding: Decoding, cache_dir: Path | None
) -> tuple[Decoding, dict[str, list[Facts | Fault]]]:
    """Where no file has many bands, the chosen bands are those of ordinary images."""
    found = {name: inspect_images(one, decoding, cache_dir) for name, one in task.splits.items()}
    facts = (fact for split in found.values() for fact in split if isinstance(fact, Facts))
    if not decoding.bands or any(fact.is_picked for fact in facts):
        return decoding, found
    if decoding.bands_of_any_image:
        raise UdaError(
            f"dataset.bands: no image has a band {max(decoding.bands)}, counting from 0."
        )
    return _inspect(task, replace(decoding, bands_of_any_image=True), cache_dir)


def _report(faults: list[Fault], task: Task, skip: bool, unknown: bool | None) -> None:
    if skip:
        log.warning(f"Left out {len(faults):,} unreadable images:\n{listing(faults)}")
        return
    message = (
        f"{len(faults):,} images cannot be read:\n{listing(faults)}\n"
        "Repair or remove them, or leave them out with dataset.skip_unreadable=true."
    )
    if any(fault.reason == MISSING and fault.sample.row for fault in faults):
        message += " If they lie elsewhere, set dataset.lists.source.root (or .target.root)."
    try:
        match_classes(replace(task, target_labelled=None), unknown)
    except UdaError as error:
        message += f"\n{error}"
    raise UdaError(message)


def _decoded(task: Task, found: dict[str, list[Facts | Fault]], given: Decoding) -> Task:
    """The source and the target each choose their range, and the other splits take the target's."""
    splits: dict[str, Any] = {}
    for name, domain in task.splits.items():
        facts = {row: fact for row, fact in enumerate(found[name]) if isinstance(fact, Facts)}
        if not facts:
            raise UdaError(f"No image of {domain.name} can be read.")
        decoding = splits["target"].decoding if name.startswith("target_") else given
        is_set = given.integer_range is not None
        splits[name] = decoded_as(domain.subset(facts), list(facts.values()), decoding, is_set)
    if source := splits.get("source"):  # The model keeps the target's, or else the source's.
        own = splits["target"].decoding
        ranges: Any = {f"{k}_range": own.chosen(k) or source.decoding.chosen(k) for k in FULL}
        splits["target"] = replace(splits["target"], decoding=replace(own, **ranges))
    return replace(task, **splits)
