"""Target images that the user has labelled for training, such as a filled-in review.csv."""

import logging
import os
from dataclasses import replace
from typing import Any

from uda.data.custom import read_domain
from uda.data.domain import Domain, Sample, Task
from uda.data.labels.classes import UNKNOWN, with_folder_names
from uda.data.labels.names import misspelt, simplified
from uda.data.labels.spellings import AS_WRITTEN, without_marks
from uda.data.readers.table_columns import listed, read_label
from uda.errors import UdaError, nearest, some

log = logging.getLogger(__name__)


def read_answers(images: Any, **options: Any) -> Domain:
    """Rows with no label are passed over."""
    domain = read_domain(images, "dataset.target_labelled", **options)
    answered = domain.subset(row for row, label in enumerate(domain.labels) if label is not None)
    for sample in answered.samples:
        if not sample.load and not os.path.isfile(sample.path):
            raise UdaError(f"{sample.place}: {sample.path} is missing. Correct or remove the row.")
    if not answered:
        raise UdaError(
            f"dataset.target_labelled: {domain.name} has no answer. Write each image's class in "
            "the column `label`, since `prediction` is not read, or leave the setting out."
        )
    return answered


def match_answers(answers: Domain, classes: list[str], unknown: bool) -> tuple[Domain, list[str]]:
    """The answers in the source's spelling, each image once, and the classes that they add."""
    answers = without_marks(answers, classes)
    answers = answers.subset(row for row, label in enumerate(answers.labels) if label is not None)
    spelling = {simplified(name): name for name in ([*classes, UNKNOWN] if unknown else classes)}
    if answers.is_loose and answers.from_table:
        answers = _in_classes_that_tables_change(answers, classes, spelling)
    if not any(simplified(label or "") in spelling for label in answers.labels):
        folders = with_folder_names(answers)
        answers = folders if set(folders.labels) <= set(classes) else answers
    added: list[str] = []
    by_image: dict[bytes, Sample] = {}
    for sample in answers.samples:
        given = sample.label or ""
        label = given if given in classes else spelling.get(simplified(given))
        if label is None:
            if not unknown or misspelt(given, spelling.values()):
                remedy = "a name that differs more" if unknown else "dataset.unknown=true"
                raise UdaError(
                    f"{sample.place}: {given} is not a class. The nearest is "
                    f"{nearest(given, spelling.values())}. A new class needs {remedy}."
                )
            added.append(label := spelling.setdefault(simplified(given), given))
        first = by_image.setdefault(sample.digest, replace(sample, label=label))
        if first.label != label:
            raise UdaError(
                f"{sample.place}: this image is labelled {label} here, and {first.label} at "
                f"{first.place}. Keep one answer."
            )
    if added:
        log.warning(f"New classes, from dataset.target_labelled: {some(added, 30)}.")
    # The order of the rows is no part of a run.
    return replace(answers, samples=[by_image[key] for key in sorted(by_image)]), sorted(added)


def _in_classes_that_tables_change(
    answers: Domain, classes: list[str], spelling: dict[str, str]
) -> Domain:
    """A table gives back the class 3.0 as 3, and [1] as 1."""
    plain = (name for name in classes if not name.startswith("'"))
    as_read = ((read_label(cell), name) for name in plain for cell in listed(name)[:1])
    changed = {
        cell: name for cell, name in as_read if cell and simplified(cell) != simplified(name)
    }
    for cell in sorted(changed.keys() & set(answers.labels)):
        if rival := spelling.get(simplified(cell)):
            raise UdaError(
                f"The answer {cell} of {answers.name} could be the class {changed[cell]} or "
                f"{rival}. Set {AS_WRITTEN}."
            )
    return answers.relabelled(changed.get(label or "", label) for label in answers.labels)


def without_scoring_answers(task: Task) -> Task:
    """An image that is trained on with its label counts in no accuracy."""
    answered = (
        {sample.digest for sample in task.target_labelled.samples} if task.target_labelled else ()
    )
    unscored: dict[str, Any] = {
        name: split.relabelled(None if s.digest in answered else s.label for s in split.samples)
        for name, split in task.splits.items()
        if name in ("target", "target_test")
    }
    return replace(task, **unscored)
