"""The levels of a folder that lie above its classes: wrappers, and train, valid and test."""

import re
from collections import defaultdict
from pathlib import Path

from uda.data.readers.options import Reading
from uda.errors import UdaError, some

Levels = dict[str, list[str]]

_KIND = r"(train|val|dev|eval|test|holdout|pred|unlabel)(?:ing|id|idation|ict|l?ed)?"
_PLAIN = re.compile(rf"(?:(?:seg|data|images?)[_ -])?{_KIND}(?:[_ -]?(?:set|data|images?|\d+))?")
_WITHIN = re.compile(rf"(?<![a-z]){_KIND}(?![a-z])")


def below_splits(folder: Path, levels: Levels, reading: Reading) -> tuple[Levels, list[str], bool]:
    """Each image's folders, less those that only wrap or split the domain.

    Then notes on those, and whether there were splits.
    """
    notes: list[str] = []
    has_split = False
    while True:
        tree = _tree(levels)
        only = next(iter(tree)) if len(tree) == 1 and all(levels.values()) else None
        inner = {path: names[1:] for path, names in levels.items()}
        # Office-31 and others put an `images` level above the classes.
        is_images = all(levels.values()) and {top.lower() for top in tree} == {"images"}
        if not has_split and (kinds := _splits(tree, bool(reading.class_level))):
            taken, has_split = _chosen(folder, tree, kinds, reading), True
            left = [top for top in tree if top not in taken]
            rest = f"; left out: {some(left)}" if left else ""
            notes.append(f"splits taken: {some(taken)}{rest}")
            # An archive may repeat a split's name inside it.
            levels = {
                path: names[2:] if names and tree[names[0]] == {names[0]} else names[1:]
                for path, names in levels.items()
                if (names[0] in taken if names else not left)
            }
        elif is_images:
            levels = inner
        elif only and tree[only] and (reading.role == "source" or _splits(_tree(inner), False)):
            levels = inner
            notes.append(f"everything lies under {only}, which is taken for no class")
        else:
            return levels, notes, has_split


def split_in(names: list[str]) -> str:
    """The first of a file's names that is a split's. A file with none counts for training."""
    return next((name for name in names if _PLAIN.fullmatch(name.lower())), "train")


def _tree(levels: Levels) -> dict[str, set[str]]:
    """Each top folder, in order, with the names of its subfolders."""
    tree: dict[str, set[str]] = defaultdict(set)
    for names in filter(None, levels.values()):
        tree[names[0]].update(name for name in names[1:2] if name.lower() != "images")
    return dict(sorted(tree.items()))


def _splits(tree: dict[str, set[str]], has_level: bool) -> dict[str, str]:
    """The kind of each top folder that is a split. A class, too, may be called train or valid."""
    plain = {top: match[1] for top in tree if (match := _PLAIN.fullmatch(top.lower()))}
    named = {top: match[1] for top in tree if (match := _WITHIN.search(top.lower()))} | plain
    deep = [top for top in named if tree[top]]
    if deep and len(set(named.values())) > 1:
        return named
    if plain.keys() == tree.keys():
        return plain if deep or (len(set(plain.values())) > 1 and not has_level) else {}
    for top in (top for top in deep if plain.get(top) == "train" and len(tree[top]) > 1):
        if len(tree) < 4 and all(not own or own & tree[top] for own in tree.values()):
            return named
    return {}


def _chosen(
    folder: Path, tree: dict[str, set[str]], kinds: dict[str, str], reading: Reading
) -> list[str]:
    """A source leaves its test split unseen, a score takes that alone, and the rest take all."""
    if reading.split == "all":
        return list(tree)
    if reading.split:
        wanted = reading.split.casefold().split("+")
        if len(taken := [top for top in tree if top.casefold() in wanted]) < len(wanted):
            raise UdaError(
                f"{reading.setting('split')}={reading.split}: {folder} has {some(tree)}. Choose "
                "one, several joined by +, or all."
            )
        return taken
    with_classes = [top for top in tree if tree[top]] or list(tree)

    def of(*wanted: str) -> list[str]:
        return [top for top in with_classes if kinds.get(top) in wanted]

    if reading.role == "source":
        return of("train", "val", "dev") or list(tree)
    if reading.role in ("target_test", "evaluate"):
        return of("test", "holdout") or of("val", "dev", "eval") or list(tree)
    return list(tree)
