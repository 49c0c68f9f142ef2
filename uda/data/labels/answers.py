"""Target images that the user has labelled for training, such as a filled-in review.csv."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from uda.data.custom import read_domain
from uda.data.domain import Domain, Sample, Task
from uda.data.labels.classes import UNKNOWN, with_folder_names
from uda.data.labels.names import as_number, composed, misspelt, simplified
from uda.data.labels.non_classes import listed_classes
from uda.data.labels.spellings import AS_WRITTEN, without_marks
from uda.data.readers.table_columns import listed, multi_label, read_label
from uda.errors import UdaError, nearest, some
from uda.messages import log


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


def spell(name: str, classes: Collection[str], may_add: bool) -> str:
    """The class that an answer means, however it was typed or a table has kept it, or a new one."""
    if name in classes:
        return name
    for key in (simplified, _as_tables_keep):
        if len(alike := [own for own in classes if key(own) == key(name)]) > 1:
            raise UdaError(f"{name} could be the class {alike[0]} or {alike[1]}. Spell it as one.")
        if alike:
            return alike[0]
    if parts := listed_classes(name, set(map(simplified, classes))):
        raise UdaError(f"{name} is not a class: {multi_label(parts)}")
    is_code = as_number(name) is not None and all(as_number(own) is None for own in classes)
    if not may_add or is_code or misspelt(name, classes):
        remedy = "a name that differs more" if may_add else "dataset.unknown=null"
        remedy = "a name, and no number" if is_code else remedy
        raise UdaError(
            f"{name} is not a class. The nearest is {nearest(name, classes)}. A new class needs "
            f"{remedy}."
        )
    return composed(name) or name


def match_answers(answers: Domain, classes: list[str], may_add: bool) -> tuple[Domain, list[str]]:
    """The answers in the source's spelling, each image once, and the classes that they add."""
    answers = without_marks(answers, classes)
    answers = answers.subset(row for row, label in enumerate(answers.labels) if label is not None)
    known = list(classes)
    if answers.is_loose and answers.from_table:
        _refuse_what_a_table_confuses(answers, classes)
    if not {_as_tables_keep(own or "") for own in answers.labels} & set(
        map(_as_tables_keep, known)
    ):
        folders = with_folder_names(answers)
        answers = folders if set(folders.labels) <= set(classes) else answers
    spelt: dict[str | None, str] = {}
    by_image: dict[bytes, Sample] = {}
    added: list[str] = []
    for sample in answers.samples:
        if sample.label not in spelt:
            try:
                is_other = simplified(sample.label or "") == UNKNOWN not in map(simplified, known)
                label = UNKNOWN if is_other else sample.label or ""
                spelt[sample.label] = name = spell(label, known + added, may_add)
            except UdaError as error:
                raise UdaError(f"{sample.place}: {error}") from None
            added += [name] * (name not in known + added)
        first = by_image.setdefault(sample.digest, replace(sample, label=spelt[sample.label]))
        if first.label != spelt[sample.label]:
            raise UdaError(
                f"{sample.place}: this image is labelled {spelt[sample.label]} here, and "
                f"{first.label} at {first.place}. Keep one answer."
            )
    if named := [name for name in added if name != UNKNOWN]:
        log.warning(f"New classes, from dataset.target_labelled: {some(named, 30)}.")
    # The order of the rows is no part of a run.
    return replace(answers, samples=[by_image[key] for key in sorted(by_image)]), sorted(added)


def _as_tables_keep(name: str) -> str:
    """A table gives back the class 3.0 as 3, and [1] as 1."""
    cells = [] if name.startswith("'") else listed(name)  # An apostrophe is escaped, and so kept.
    return simplified(len(cells) == 1 and read_label(cells[0]) or name)


def _refuse_what_a_table_confuses(answers: Domain, classes: list[str]) -> None:
    given = {simplified(label or ""): label for label in answers.labels}
    for name in classes:
        if (key := _as_tables_keep(name)) != simplified(name) and key in given:
            for rival in (own for own in classes if simplified(own) == key):
                raise UdaError(
                    f"The answer {given[key]} of {answers.name} could be the class {name} or "
                    f"{rival}. Set {AS_WRITTEN}."
                )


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
