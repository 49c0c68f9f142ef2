"""One pass over every image before training, so that all faults are named at once."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uda.data.answers import match_answers, without_scoring_answers
from uda.data.cache import SHARD_ROWS, RowCache
from uda.data.classes import (
    UNKNOWN,
    class_names,
    match,
    numbering_of,
    simplified,
    some,
    with_folder_names,
)
from uda.data.domain import Domain, Sample, Task
from uda.data.images import why_unreadable
from uda.data.inputs import map_in_threads
from uda.errors import UdaError
from uda.progress import progress_bar

log = logging.getLogger(__name__)


def check_task(
    task: Task, cache_dir: Path, skip_unreadable: bool = False, unknown: bool = False
) -> Task:
    """Decode every image not seen before, match the classes, and warn of shared images."""
    known = RowCache(cache_dir / "readable" / "v1", (1,), np.uint8)
    domains = list(task.splits.values())
    faults = [_faults(domain, known) for domain in domains]
    lines = [
        f"  {domain.samples[row].path}: {reason}"
        for domain, reasons in zip(domains, faults, strict=True)
        for row, reason in reasons.items()
    ]
    listing = "\n".join(lines)
    if lines and not skip_unreadable:
        message = (
            f"{len(lines)} images cannot be read:\n{listing}\n"
            "Repair or remove them, or leave them out with dataset.skip_unreadable=true."
        )
        try:
            match_classes(replace(task, target_labelled=None), unknown)
        except UdaError as error:
            message += f"\n{error}"
        raise UdaError(message)
    if lines:
        log.warning(f"Left out {len(lines)} unreadable images:\n{listing}")
    readable: dict[str, Any] = dict(zip(task.splits, map(_without, domains, faults), strict=True))
    task = match_classes(replace(task, **readable), unknown)
    if task.source:
        _warn_of_shared_images(task.source, task.target)
    return task


def match_classes(task: Task, unknown: bool = False) -> Task:
    """Settle the model's classes, and give every split their names.

    They are the source's, then those that the user's answers add, then `unknown`.
    """
    source = task.source and with_folder_names(task.source)
    classes = class_names(source) if source else list(task.classes or ())
    if unknown and (taken := [name for name in classes if simplified(name) == UNKNOWN]):
        raise UdaError(
            f"The source has a class named {taken[0]}, which dataset.unknown=true needs for "
            "itself. Rename the class, for instance with dataset.class_map."
        )
    answers = task.target_labelled
    if answers:
        answers, added = match_answers(answers, classes, unknown)
        classes += added
    numbering = numbering_of(task.source) if task.source else {}
    task = replace(
        task,
        source=source,
        target=match(task.target, classes, numbering, unknown),
        target_test=task.target_test and match(task.target_test, classes, numbering, unknown),
        target_labelled=answers,
        classes=classes + [UNKNOWN] * unknown,
    )
    return without_scoring_answers(task) if answers else task


def _faults(domain: Domain, known: RowCache) -> dict[int, str]:
    faults: dict[int, str] = {}
    with progress_bar(f"Checking {domain.name}", len(domain)) as bar:
        for start in range(0, len(domain), SHARD_ROWS):
            samples = domain.samples[start : start + SHARD_ROWS]
            reasons = map_in_threads(partial(_fault, known=known), samples)
            faults |= {start + row: reason for row, reason in enumerate(reasons) if reason}
            pairs = zip(samples, reasons, strict=True)
            if new := [sample for sample, reason in pairs if not reason and sample not in known]:
                known.write(new, np.ones((len(new), 1)))
            bar.update(len(samples))
    return faults


def _fault(sample: Sample, known: RowCache) -> str | None:
    try:
        if sample not in known:
            sample.open(at_least=1)
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        return why_unreadable(sample.path, error)
    return None


def _without(domain: Domain, faults: dict[int, str]) -> Domain:
    if len(faults) == len(domain):
        raise UdaError(f"No image of {domain.name} can be read.")
    return domain.subset(row for row in range(len(domain)) if row not in faults)


def _warn_of_shared_images(source: Domain, target: Domain) -> None:
    in_source = {sample.digest for sample in source.samples}
    if shared := [sample.path for sample in target.samples if sample.digest in in_source]:
        log.warning(
            f"{len(shared)} target images are in the source too, which flatters target scores: "
            f"{some(shared, 3)}."
        )
