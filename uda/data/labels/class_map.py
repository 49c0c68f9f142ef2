"""Renaming, merging and leaving out classes by a CSV file of `from,to`."""

import csv
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from uda.data.domain import Domain, Task
from uda.data.labels.classes import with_folder_names
from uda.data.labels.names import misspelt, simplified
from uda.data.labels.spellings import TOOLS_FOLDERS
from uda.data.readers.options import Reading
from uda.data.readers.table_columns import read_label
from uda.data.readers.table_files import SEPARATORS, read_cells, read_text, separators_of
from uda.errors import UdaError, nearest, some
from uda.messages import log

_HEADER = re.compile(rf'(?i)(^|[{SEPARATORS}])[ "]*from[ "]*([{SEPARATORS}]|\s*$)')


class Rule(NamedTuple):
    line: int
    to: str | None


def apply_class_map(task: Task, file: Path, encoding: str | None = None) -> Task:
    """An empty `to` leaves the class's images out. Classes that the file lacks keep their names."""
    rules = _read_rules(file, encoding)
    splits = {
        name: split if rules.keys() & set(split.labels) else with_folder_names(split)
        for name, split in task.splits.items()
    }
    found = {label for split in splits.values() for label in split.labels if label}
    loose = {simplified(name): rule for name, rule in rules.items() if name not in found}
    by_label = {label: rules.get(label) or loose.get(simplified(label)) for label in found}
    used = {label: rule for label, rule in by_label.items() if rule}
    unused = {name: rule for name, rule in rules.items() if rule not in used.values()}
    # A folder of unlabelled images has been left out already.
    unused = {n: rule for n, rule in unused.items() if rule.to or n not in TOOLS_FOLDERS}
    # One file serves both domains, and an unlabelled or absent one hides its names from us.
    in_source = set(splits["source"].labels) if "source" in splits else set()
    is_hidden = len(unused) > 1 and not (used.keys() | in_source) & set(splits["target"].labels)
    unnamed = found - used.keys() - {rule.to for rule in rules.values()}
    _check_unused(file, unused, found, unnamed, excused=is_hidden or not in_source)
    mapped: dict[str, Any] = {name: _mapped(split, used, file) for name, split in splits.items()}
    return replace(task, **mapped)


def _read_rules(file: Path, encoding: str | None) -> dict[str, Rule]:
    lines, notes = read_text(file, Reading(encoding=encoding))
    for note in notes:
        log.info(f"{file.name}: {note}.")
    headers = (row for row, line in enumerate(lines) if _HEADER.search(line))
    if (start := next(headers, None)) is None:
        raise _no_header(file)
    try:
        rows = list(read_cells(lines, start, separators_of(lines[start])[0]))
    except csv.Error as error:
        raise UdaError(f"{file} is not a valid table ({error}). Check its quotes.") from error
    header = [cell.casefold() for cell in rows[0][1]] if rows else []
    if not {"from", "to"} <= set(header):
        raise _no_header(file)
    rules: dict[str, Rule] = {}
    for line, cells in rows[1:]:
        if len(cells) <= header.index("to") or any(cells[len(header) :]):
            raise UdaError(f"{file}, line {line}: write from,to. An empty `to` leaves a class out.")
        name, to = (read_label(cells[header.index(column)]) for column in ("from", "to"))
        if not name:
            raise UdaError(f"{file}, line {line}: `from` is empty. Name a class there.")
        if name in rules:
            raise UdaError(
                f"{file}, line {line}: {name} is mapped on line {rules[name].line} too. Keep one."
            )
        rules[name] = Rule(line, to)
    return rules


def _no_header(file: Path) -> UdaError:
    return UdaError(f"{file} must start with the header from,to and have a class on each row.")


def _check_unused(
    file: Path, unused: dict[str, Rule], found: Collection[str], unnamed: set[str], excused: bool
) -> None:
    for name, rule in unused.items():
        if not excused or misspelt(name, unnamed):
            raise UdaError(
                f"{file}, line {rule.line}: no domain has the class {name}. The nearest is "
                f"{nearest(name, found) or 'none'}. Correct or remove the line."
            )
    if unused:
        log.info(f"{file.name}: no labelled image is of {some(unused)}, so these are passed over.")


def _mapped(domain: Domain, rules: dict[str, Rule], file: Path) -> Domain:
    names: dict[str | None, str | None] = {label: rule.to for label, rule in rules.items()}
    kept = domain.subset(row for row, label in enumerate(domain.labels) if names.get(label, True))
    if not kept:
        raise UdaError(f"{file} leaves out every image of {domain.name}. Give its classes a `to`.")
    return kept.relabelled(names.get(label, label) for label in kept.labels)
