"""From the dataset's settings to a checked task."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from uda.data import Task, read_domain
from uda.data.checks import check_task
from uda.data.images.decoding import FULL, Decoding
from uda.data.labels.answers import read_answers
from uda.data.labels.class_map import apply_class_map
from uda.data.readers.options import Reading, SharedOptions, reading_as
from uda.inference.model import Model
from uda.runs.config.settings import DatasetSettings

log = logging.getLogger(__name__)


def load_task(
    dataset: DatasetSettings,
    name: str | None,
    cache_dir: Path,
    start: Model | None = None,
    *,
    format_1: bool = False,
    say: Callable[[str], None] = log.info,
) -> Task:
    """`start` gives the classes where there is no source. `format_1` reads as its release did."""
    if format_1:
        dataset = dataset.model_copy(update={"labels_as_written": True})
    shared = dataset.model_dump(include=set(SharedOptions.model_fields))
    lists = (dataset.model_extra or {}).get("lists", {})
    with reading_as(Reading(**shared)):
        task = dataset.load(name)
        if dataset.target_test is not None:
            options = lists.get("target_test", {})
            test = read_domain(dataset.target_test, "dataset.target_test", **options)
            task = replace(task, target_test=test)
    if dataset.target_labelled is not None:
        with reading_as(Reading(**shared).for_answers()):
            answers = read_answers(dataset.target_labelled, **lists.get("target_labelled", {}))
        task = replace(task, target_labelled=answers)
    if start and not task.source:
        task = replace(task, classes=start.known_classes)
    if dataset.class_map:
        task = apply_class_map(task, dataset.class_map)
    bands = dataset.bands or (start.decoding.bands if start else None)
    decoding = Decoding(dataset.pixel_range, dataset.pixel_range, bands)
    if format_1:
        decoding = Decoding(FULL["integer"], FULL["float"])
    return check_task(task, cache_dir, dataset.skip_unreadable, dataset.unknown, decoding, say)
