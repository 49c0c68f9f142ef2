"""What was read, and what in it looks like a mistake."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from uda.data.domain import Domain, Task
from uda.data.labels.spellings import NO_CLASS, near_duplicates
from uda.errors import some
from uda.messages import log

SMALL_CLASS = 5
SHOWN_CLASSES = 40
TITLES = {
    "source": "Source",
    "target": "Target",
    "target_test": "Test set",
    "target_labelled": "Labelled target",
    "target_further": "Further images",
}
HARMFUL_OVERLAPS = (
    ("target", "source", "flatters target scores"),
    ("target_test", "source", "flatters its scores"),
    ("target_test", "target", "makes it no test of new images"),
    (
        "source_validation",
        "source",
        "flatters the held-out accuracy (dataset.group_column keeps a subject on one side)",
    ),
)
_MASK = re.compile(r"[_ .-]?(?<![a-z])(masks?|seg|segmentations?|gt|labels?)(?![a-z])[_ .-]?")


def describe(task: Task) -> str:
    lines = []
    for split, domain in task.splits.items():
        counts = Counter(domain.labels)
        unlabelled = counts.pop(None, 0)
        line = f"{TITLES[split]} {domain.name}: {_count(len(domain), 'image')}"
        line += f" in {_count(len(counts), 'class')}" if counts else ", unlabelled"
        if counts and unlabelled:
            line += f", {unlabelled:,} with no label"
        if subjects := {sample.subject for sample in domain.samples} - {None}:
            line += f", of {_count(len(subjects), 'group')}"
        lines.append(line)
        lines += [f"  {note}" for note in domain.notes]
        order = {name: row for row, name in enumerate(task.classes or ())}
        names = sorted(filter(None, counts), key=lambda name: (order.get(name, len(order)), name))
        if names:
            lines.append(f"  {some((f'{n} ({counts[n]:,})' for n in names), SHOWN_CLASSES)}")
    return "\n".join(lines)


def warn_of_oddities(task: Task) -> None:
    for domain in task.splits.values():
        _warn_of_masks(domain)
        _warn_of_twice_labelled(domain)
    warn_of_shared(task.splits)
    if task.source:
        counts = Counter(filter(None, task.source.labels))
        if small := [f"{name} ({n})" for name, n in sorted(counts.items()) if n < SMALL_CLASS]:
            log.warning(
                f"These classes have under {SMALL_CLASS} images, which is little to learn from: "
                f"{some(small)}."
            )
        for name in filter(NO_CLASS.fullmatch, counts):
            log.warning(
                f"{name} is read as a class of the source. If its images have no class, leave "
                f"them out with dataset.lists.source.exclude='{name}'."
            )
        if alike := near_duplicates(sorted(counts)):
            log.warning(
                f"These classes are named alike: {some(f'{a!r} and {b!r}' for a, b in alike)}. "
                "If a pair is one class, merge it with dataset.class_map."
            )


def warn_of_shared(splits: Mapping[str, Domain]) -> None:
    for first, second, harm in HARMFUL_OVERLAPS:
        if not ((domain := splits.get(first)) and (other := splits.get(second))):
            continue
        in_other = {sample.digest for sample in other.samples}
        if shared := [sample.path for sample in domain.samples if sample.digest in in_other]:
            subject = f"{len(shared):,} {first} images are in the {second} too"
            if len(shared) == len(domain) == len(other):
                subject = f"The {first} is the {second}: {subject}"
            log.warning(f"{subject}, which {harm}: {some(shared, 3)}.")


def _warn_of_twice_labelled(domain: Domain) -> None:
    copies: dict[bytes, dict[str, str]] = defaultdict(dict)
    for sample in domain.samples:
        if sample.label:
            copies[sample.digest].setdefault(sample.label, sample.path)
    if twice := [paths for paths in copies.values() if len(paths) > 1]:
        pairs = (" and ".join(f"{p} ({label})" for label, p in [*c.items()][:2]) for c in twice)
        log.warning(
            f"In {domain.name}, the same image is in two classes {_count(len(twice), 'time')}, "
            f"and every copy is kept: {some(pairs, 3)}."
        )


def _warn_of_masks(domain: Domain) -> None:
    """A mask is named for another image, with a word added, or under a folder of masks."""
    parts = [os.path.split(os.path.splitext(s.path)[0].lower()) for s in domain.samples]
    places, stems = Counter(parts), Counter(stem for _, stem in parts)
    masks = [
        sample.path
        for sample, (folder, stem) in zip(domain.samples, parts, strict=True)
        if ((bare := _MASK.sub("", stem)) != stem and bare in stems)
        or (stems[stem] > places[folder, stem] and _MASK.fullmatch(os.path.basename(folder)))
    ]
    if 5 * len(masks) >= len(domain):
        log.warning(
            f"{len(masks):,} files of {domain.name} look like masks, such as {masks[0]}. Leave "
            "them out with a pattern, as in dataset.exclude='*_mask.*' or dataset.exclude=masks."
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
