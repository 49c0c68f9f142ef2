"""Which images measure a model. It is settled before any of them is seen, and kept in asked.json.

Teaching takes the hard images away, so those that are left flatter a model. Hence one random
order, whose first images the review never asks about.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from uda.answers.lineage import Lineage
from uda.answers.record import PAGE, Record
from uda.storage.atomic import encode

LISTED = 200


class Plan(NamedTuple):
    """`rows` of predictions.csv are the sample, in its order. One that is `learnt` is a skip.

    `learnt` gives the class of each such image of the target, where that is known. Images that are
    `passed` lie outside of what is sampled, since an audit that was taught has used them up.
    `findings` are the verdict and reasons without an audit, `predictions` is a hash of their
    classes, `other` is the class for images of no other, and `place` is where the run was made.
    `parent` names the folder of the run whose answers it inherits.
    """

    rows: list[int]
    learnt: dict[str, str | None]
    passed: list[str]
    classes: list[str]
    findings: dict[str, Any]
    predictions: str
    other: str | None = None
    are_files: bool = True
    is_whole: bool = True
    place: str | None = None
    parent: str | None = None


class Earlier(NamedTuple):
    """The images that a predecessor's plan `passed`, and those as far as it was `audited`."""

    passed: Collection[str]
    audited: Collection[str]


def random_order(contents: Sequence[str], lineage: Lineage) -> list[int]:
    """Of the rows. It depends on no name, place or seed."""
    copies, keys = Counter[str](), []
    for image in contents:
        keys.append(hashlib.sha256(f"{lineage.salt} {image} {copies[image]}".encode()).digest())
        copies[image] += 1
    return sorted(range(len(keys)), key=keys.__getitem__)


def set_aside(contents: Sequence[str], lineage: Lineage) -> list[str]:
    return _first_third(contents[row] for row in random_order(contents, lineage))


def draw(
    contents: Sequence[str], lineage: Lineage, record: Record, earlier: Sequence[Earlier]
) -> tuple[list[int], list[str]]:
    """A plan's `rows` and `passed`."""
    order = random_order(contents, lineage)
    images = list(dict.fromkeys(contents[row] for row in order))
    if not lineage.answers.isdisjoint(images):
        images = _first_third(images)
    spent = _spent(images, lineage.images, record, earlier)
    rows = leading([row for row in order if contents[row] not in spent], contents, set(images))
    return rows, sorted(spent.intersection(contents))


def leading(order: Sequence[int], contents: Sequence[str], allowed: Collection[str]) -> list[int]:
    """The start of `order`, as far as it has `allowed` images, and no more than a list holds."""
    seen: set[str] = set()
    for place, row in enumerate(order):
        seen.add(contents[row])
        if contents[row] not in allowed or len(seen) > LISTED:
            return list(order[:place])
    return list(order)


def predictions_hash(names: Sequence[str]) -> str:
    return hashlib.sha256(encode("\0".join(names))).hexdigest()[:16]


def labels_of(images: Iterable[str], known: Mapping[str, str | None]) -> dict[str, str | None]:
    return {image: known.get(image) for image in sorted(images)}


def _first_third(order: Iterable[str]) -> list[str]:
    images = list(dict.fromkeys(order))
    return images[: min(len(images) // 3, LISTED)]


def _spent(
    images: Sequence[str], learnt: frozenset[str], record: Record, earlier: Sequence[Earlier]
) -> set[str]:
    """To teach part of an audit uses all of it up: the rest may be what the model had right."""
    spent = {image for own in earlier if not learnt.isdisjoint(own.passed) for image in own.passed}
    unpicked = {
        image
        for image in learnt.intersection(images)
        if not any(
            e.answer and e.via == PAGE and not e.random for e in record.by_image.get(image, ())
        )
    }
    if unpicked & record.drawn - spent:
        spent |= record.drawn.union(*(own.audited for own in earlier))
    for image in images:  # A copy of an audit may come without its record.
        if image not in unpicked and image not in spent:
            break
        spent.add(image)
    return spent
