"""Matching the classes of two domains.

The class list comes from the source alone, so that target labels cannot affect training.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from uda.data.domain import Domain, Sample
from uda.data.labels.names import as_number, composed, simplified
from uda.data.labels.spellings import without_marks
from uda.errors import UdaError, some
from uda.messages import log

UNKNOWN = "unknown"


def class_names(source: Domain) -> list[str]:
    """The source's classes in the model's order: numbers by value, then names."""
    if unlabelled := [sample.path for sample in source.samples if sample.label is None]:
        raise UdaError(
            f"The source needs a class for every image, and {len(unlabelled):,} have none, such as "
            f"{unlabelled[0]}. Put each image in its class's folder, or label it in a table."
        )
    names = {label for label in source.labels if label is not None}
    if len(names) < 2:
        raise UdaError(
            f"The source {source.name} has only the class {', '.join(names)}, and a model of one "
            "class tells nothing. Point to the folder that holds the class folders, and check "
            "dataset.class_map and the patterns if you set them."
        )
    return sorted(names, key=lambda name: (as_number(name) is None, as_number(name) or 0, name))


def with_folder_names(domain: Domain) -> Domain:
    """A list's class numbers give way to the names of their folders, where each has its own."""
    labels = set(domain.labels)
    if len(set(map(composed, labels))) == len(labels):
        domain = domain.relabelled(map(composed, domain.labels))
    names = _folder_names(domain)
    return domain.relabelled(names.get(label, label) for label in domain.labels)


def numbering_of(source: Domain) -> dict[int | None, str]:
    return {as_number(number): name for number, name in _folder_names(source).items()}


def joined(sources: Sequence[Domain]) -> Domain:
    """Several sources as one. A class keeps the spelling of the first source that has it."""
    samples: list[Sample] = []
    spelling: dict[str, str] = {}
    for group, source in enumerate(map(with_folder_names, sources)):
        names = {label: label and spelling.get(simplified(label), label) for label in source.labels}
        samples += [replace(s, label=names[s.label], group=group) for s in source.samples]
        spelling = {simplified(name): name for name in names.values() if name} | spelling
    notes = tuple(note for source in sources for note in source.notes)
    name, from_table = "+".join(s.name for s in sources), any(s.from_table for s in sources)
    return Domain(name, samples, notes=notes, from_table=from_table)


def match(
    target: Domain, classes: list[str], numbering: dict[int | None, str], unknown: bool = False
) -> Domain:
    """Labels in the source's spelling. With `unknown`, those that it lacks become that class."""
    target, exact = without_marks(target, classes), set(classes)
    labels = [label if label in exact else composed(label) for label in target.labels]
    if not any(labels):
        return target
    spellings = Counter(map(simplified, classes))
    loose = {simplified(name): name for name in classes if spellings[simplified(name)] == 1}

    def source_name(label: str) -> str | None:
        return label if label in classes else loose.get(simplified(label))

    given = sorted({label for label in labels if label is not None})
    folders = _folder_names(target)
    if any(map(source_name, folders.values())):
        names = {label: source_name(folders[label]) or folders[label] for label in given}
        if any(
            (numbering.get(as_number(n)) or source_name(n) or names[n]) != names[n] for n in given
        ):
            log.warning(
                f"{target.name} numbers its classes differently from the source. They are matched "
                "by the names of their folders."
            )
    elif target.from_list and numbering and _all_numbers(given):
        names = {label: numbering.get(as_number(label), label) for label in given}
    elif any(map(source_name, given)):
        names = {label: source_name(label) or label for label in given}
    elif target.from_list:
        raise UdaError(
            f"No label of {target.name} ({some(given, 4)}) is a class of the source "
            f"({some(classes, 4)}). Use the same labels in both, or leave the target's out."
        )
    else:
        log.warning(
            f"No {'label' if target.from_table else 'folder'} of {target.name} ({some(given, 4)}) "
            "is named for a class of the source "
            f"({some(classes, 4)}), so its images count as unlabelled."
        )
        return target.relabelled([None] * len(target))
    if unknown:
        names = {label: name if name in classes else UNKNOWN for label, name in names.items()}
    found = set(names.values()) - ({UNKNOWN} if unknown else set())
    _warn_of_mismatches(target.name, found, classes, labels.count(None))
    return target.relabelled(None if label is None else names[label] for label in labels)


def _warn_of_mismatches(name: str, found: set[str], classes: list[str], unlabelled: int) -> None:
    if extra := sorted(found - set(classes)):
        log.warning(
            f"{name} has classes that the source lacks: {some(extra, 30)}. Their images are "
            "adapted on and predicted, but not scored."
        )
    if absent := [label for label in classes if label not in found]:
        log.warning(f"{name} has no image of {some(absent, 30)}. Scores cover the other classes.")
    if unlabelled:
        log.warning(f"{unlabelled} images of {name} have no label, and are not scored.")


def _folder_names(domain: Domain) -> dict[str | None, str]:
    """A list's class numbers → folder names, where each folder holds exactly one class."""
    labelled = [sample for sample in domain.samples if sample.label is not None]
    if not domain.from_list or not _all_numbers({sample.label for sample in labelled}):
        return {}
    pairs = {(s.label, os.path.basename(os.path.dirname(s.path))) for s in labelled}
    labels_of = defaultdict(set)
    for label, folder in pairs:
        labels_of[folder].add(label)
    if len(pairs) != len(labels_of) or len(pairs) != len({label for label, _ in pairs}):
        return {}
    return {label: composed(folder) or "" for label, folder in pairs}


def _all_numbers(labels: Iterable[str | None]) -> bool:
    return all(as_number(label) is not None for label in labels)
