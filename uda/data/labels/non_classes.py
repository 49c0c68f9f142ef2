"""Labels that are not one class each: lists of classes in a cell, and measurements."""

import re
from collections import Counter
from collections.abc import Collection

from uda.data.domain import Domain
from uda.data.labels.names import simplified
from uda.data.labels.spellings import AS_WRITTEN
from uda.data.readers.table_columns import multi_label
from uda.errors import UdaError

SURPLUS = 3  # Names of several words, such as `desk lamp`, seldom outnumber their words by this.

_MARK, _LISTING_MARK = re.compile(r"[|;,+&/\n]"), re.compile(r"[|;\n]")
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?( ?[^\W\d]{1,3}| ?%)?", re.IGNORECASE)


def listed_classes(name: str, known: Collection[str]) -> list[str]:
    """Its parts, if it lists classes, whose simplified names are `known`.

    One class's own name may hold a comma or a slash, so with those every part must be a class.
    """
    parts = [part.strip() for part in _MARK.split(name) if part.strip()]
    are_classes = [simplified(part) in known for part in parts]
    is_list = any(are_classes) if _LISTING_MARK.search(name) else all(are_classes)
    return parts if is_list and len(set(parts)) > 1 and not _DECIMAL.fullmatch(name) else []


def refuse_non_classes(domain: Domain) -> None:
    rows = {sample.label: sample for sample in reversed(domain.samples) if sample.label}
    decimals = list(filter(_DECIMAL.fullmatch, rows))
    if len(decimals) > max(2, sum(map(bool, domain.labels)) / 2):
        raise UdaError(
            f"{rows[decimals[-1]].place}: labels such as {decimals[-1]} nearly all differ, so they "
            "are measurements, and uda classifies. Sort them into a few ranges, and name those."
        )
    known = {*map(simplified, rows), *_wandering_parts(rows)}
    lists = {name: parts for name in rows if (parts := listed_classes(name, known))}
    if lists := lists or _combinations(rows.keys() - decimals):
        name = next(name for name in reversed(rows) if name in lists)
        raise UdaError(
            f"{rows[name].place}: {multi_label(lists[name])} If {name!r} is one class, set "
            f"{AS_WRITTEN}."
        )


def _wandering_parts(names: Collection[str]) -> list[str]:
    """A level of a hierarchy, as in animal|cat, keeps its place, and a listed class does not."""
    places = {
        pair for name in names for pair in enumerate(map(simplified, _LISTING_MARK.split(name)))
    }
    return [
        part for part, count in Counter(part for _, part in places).items() if part and count > 1
    ]


def _combinations(names: Collection[str]) -> dict[str, list[str]]:
    """Those of several words, if the names mix a few words freely."""
    parts = {name: _MARK.sub(" ", name).split() for name in names}
    sets = {name: frozenset(own) for name, own in parts.items()}
    several = {name: parts[name] for name in names if len(sets[name]) > 1}
    distinct, words = set(sets.values()), set().union(*sets.values())
    is_nested = any(sets[name] - {word} in distinct for name in several for word in sets[name])
    return several if is_nested and len(names) >= len(words) + SURPLUS else {}
