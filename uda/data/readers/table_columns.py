"""Which column of a table holds the image, and which its label."""

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from uda.data.images.formats import is_image_name
from uda.data.labels.names import folded
from uda.data.labels.spellings import MARKS
from uda.data.readers.options import Reading
from uda.errors import UdaError, some
from uda.messages import log
from uda.storage.csv_files import unescaped

# Each list is in order of preference.
PATH_COLUMNS = (
    *("path", "imagepath", "filepath", "imgpath", "filename", "file", "image", "img"),
    *("imagename", "imagefile"),
)
ID_COLUMNS = ("imageid", "imgid", "fileid", "imgname", "fname", "idcode", "id")
LABEL_COLUMNS = (
    *("classname", "labelname", "category", "class", "label", "y", "target"),
    *("labels", "classid", "labelid"),
)
CHOICE_COLUMNS = ("choice", "choices", "categoryid", "categoryname")
WEAK_NAMES = ("y", "target")  # These are as often a coordinate, or a domain.
NO_LABELS = (
    *("domain", "split", "unnamed0", "istrain", "isval", "isvalid", "istest"),
    *("text", "caption", "prompt", "objects"),
)
FLAGS = {"1": True, "true": True} | dict.fromkeys(("0", "false", "", "-1", "nan", "na"), False)

Body = list[tuple[int, list[str]]]


class Row(NamedTuple):
    line: int
    path: str
    label: str | None
    subject: str | None = None


class Rows(NamedTuple):
    """`notes` say how they were read."""

    rows: list[Row]
    notes: list[str]


class UnclearLabels(UdaError):
    """The images are plain, and their labels are not."""


def multi_label(labels: list[str], image: str = "this image") -> str:
    return (
        f"{image} is multi-label ({some(labels)}), and uda gives an image one class. Keep one for "
        "each image, or take such images out of the table or export."
    )


def column_key(column: str) -> str:
    return folded(column, ignoring=r"[\W_]")


def read_label(cell: str, reading: Reading = Reading()) -> str | None:
    """Spreadsheets and pandas write the class 3 as 3.0, and we write =x as '=x."""
    cell = unescaped(cell).strip()
    whole = re.fullmatch(r"(-?\d+)(?:\.|,(?!000$))0+", cell)  # 1,000 may be a thousand.
    return whole[1] if whole and not reading.labels_as_written else cell or None


def table_rows(file: Path, header: list[str], body: Body, reading: Reading) -> Rows:
    table = _Table(file, header, body, reading)
    notes = [*table.keep("domain", reading.domain), *table.keep("split", reading.split)]
    path = table.path_column()
    labels: list[str | None] = [None] * len(table.body)
    how = "no labels"
    try:
        if reading.role != "predict":
            labels, how = table.labels(path) or (labels, how)
    except UnclearLabels as error:
        if reading.role != "target":  # A target's labels only score.
            raise
        log.warning(f"{error} Until then, it is read as unlabelled.")
    columns = zip(table.body, labels, table.subjects(), strict=True)
    rows = [Row(line, cells[path], label, subject) for (line, cells), label, subject in columns]
    return Rows(rows, [f"images from the column {header[path]}, {how}", *notes])


class _Table:
    def __init__(self, file: Path, header: list[str], body: Body, reading: Reading) -> None:
        self.file, self.header, self.body, self.reading = file, header, body, reading
        self.keys = list(map(column_key, header))

    def keep(self, name: str, value: str | None) -> list[str]:
        """Keep the rows that have this value in the column `name`."""
        if name not in self.keys:
            if value not in (None, "all"):
                raise UdaError(f"{self.file} has no {name} column in which to look for {value}.")
            return []
        column = self.keys.index(name)
        values = sorted({cell.casefold() for cell in self._cells(column)} - {""})
        wanted = [value.casefold()] if value else []
        wanted = wanted[0].split("+") if wanted and wanted[0] not in values else wanted
        if wanted == ["all"] and "all" not in values:
            return []
        if not set(wanted) <= set(values) if wanted else len(values) > 1:
            raise UdaError(
                f"The {name} column of {self.file} holds {some(values)}. Choose one, or all, with "
                f"{self.reading.setting(name)}=NAME."
            )
        self.body = [row for row in self.body if not wanted or row[1][column].casefold() in wanted]
        return [f"rows whose {name} is {value}"] if value else []

    def path_column(self) -> int:
        if self.reading.path_column:
            return self._chosen("path_column", self.reading.path_column)
        first_rows = self.body[:100]
        with_images = [
            column
            for column in range(len(self.header))
            if any(is_image_name(cells[column]) for _, cells in first_rows)
        ]
        named = self._named((*PATH_COLUMNS, *ID_COLUMNS))
        found = (
            [column for column in named if column in with_images][:1] or with_images or named[:1]
        )
        if len(found) != 1:
            raise UdaError(
                f"Which column of {self.file} names the images: "
                f"{self._names(found or range(len(self.header)), ' or ')}? "
                f"Set {self.reading.setting('path_column')}=NAME."
            )
        return self._only(found[0])

    def subjects(self) -> list[str | None]:
        name, role = self.reading.group_column, self.reading.role
        if not name or (column_key(name) not in self.keys and role != "source"):
            return [None] * len(self.body)
        column = self._chosen("group_column", name)
        cells = ("" if cell in MARKS else cell for cell in self._cells(column))
        return [folded(read_label(cell) or "") or None for cell in cells]

    def labels(self, path: int) -> tuple[list[str | None], str] | None:
        """Each row's label, and a note on where it was found."""
        reading = self.reading
        others = [c for c, key in enumerate(self.keys) if c != path and self.header[c]]
        apart = *NO_LABELS, reading.group_column and column_key(reading.group_column)
        others = [c for c in others if self.keys[c] not in apart]
        named = self._named(LABEL_COLUMNS + CHOICE_COLUMNS)
        if reading.label_column:
            named = [self._chosen("label_column", reading.label_column)]
        elif flags := self._one_hot_columns(others, named):
            return self._one_hot(flags), f"a column for each class ({self._names(flags)})"
        elif not named and len(others) == 1 and reading.role in ("source", "evaluate"):
            named = [column for column in others if self._repeats(column)]
        named = [column for column in named if any(self._cells(column))] or named[:1]
        named = [column for column in named if self.keys[column] not in WEAK_NAMES] or named
        if not named:
            problem = f"No column of {self.file} ({some(self.header)}) is named `label` or `class`."
            if len(self.header) > 1 and reading.needs_labels:
                raise self._unclear(problem)
            if others:
                log.warning(f"{self._unclear(problem)} Until then, it is read as unlabelled.")
            return None
        first, *rivals = map(self._labels_in, map(self._only, named))
        if not all(same_classes(first, rival) for rival in rivals):
            raise self._unclear(
                f"{self.file} has different labels in {self._names(named, ' and ')}."
            )
        return first, f"labels from {self.header[named[0]]}"

    def _one_hot_columns(self, others: list[int], named: list[int]) -> list[int]:
        flags = [c for c in others if all(_flag(cell) is not None for cell in set(self._cells(c)))]
        if len(flags) < 2 or not set(named) <= set(flags):
            return []
        ones = [sum(bool(_flag(cells[c])) for c in flags) for _, cells in self.body]
        if named:  # A class may be called Y or target, and a label may stand beside other flags.
            are_letters = all(len(self.keys[column]) == 1 for column in flags)
            own = [n for n, cell in zip(ones, self._cells(named[0]), strict=True) if _flag(cell)]
            is_class = len(flags) > 2 and 0 not in ones and 2 * own.count(1) >= len(own) > 0
            return flags if are_letters or is_class else []
        is_mostly = 2 * ones.count(1) > len(ones) or (flags == others and any(ones))
        has_rival = len(flags) == 2 and any(self._repeats(c) for c in others if c not in flags)
        return flags if is_mostly and not has_rival else []

    def _repeats(self, column: int) -> bool:
        """As classes do, and measurements and notes do not."""
        return 1 < len(set(self._cells(column))) <= 0.75 * len(self.body)

    def _one_hot(self, flags: list[int]) -> list[str | None]:
        return [
            self._single(line, [self.header[column] for column in flags if _flag(cells[column])])
            for line, cells in self.body
        ]

    def _labels_in(self, column: int) -> list[str | None]:
        reading = self.reading
        if reading.labels_as_written:
            return [read_label(cell, reading) for cell in self._cells(column)]
        return [self._single(line, listed(cells[column])) for line, cells in self.body]

    def _single(self, line: int, labels: list[str]) -> str | None:
        if len(labels) > 1:
            other = f" {self.reading.setting('label_column')}=NAME reads another column."
            other = other if len(self.header) > 2 else ""
            image = dict(self.body)[line][self.path_column()]
            raise UnclearLabels(f"{self.file}, line {line}: {multi_label(labels, image)}{other}")
        return read_label(labels[0], self.reading) if labels else None

    def _unclear(self, problem: str) -> UnclearLabels:
        return UnclearLabels(f"{problem} Set {self.reading.setting('label_column')}=NAME.")

    def _named(self, names: tuple[str, ...]) -> list[int]:
        return [self.keys.index(name) for name in names if name in self.keys]

    def _chosen(self, setting: str, name: str) -> int:
        if self.header.count(name) == 1:
            return self.header.index(name)
        if column_key(name) not in self.keys:
            raise UdaError(
                f"{self.reading.setting(setting)}={name}: {self.file} has only {some(self.header)}."
            )
        return self._only(self.keys.index(column_key(name)))

    def _only(self, column: int) -> int:
        is_chosen = self.header[column] in (self.reading.path_column, self.reading.label_column)
        names = self.header if is_chosen else self.keys
        if names.count(names[column]) > 1:
            raise UdaError(
                f"{self.file} has two columns named {names[column]}. Rename or remove one."
            )
        return column

    def _cells(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.body]

    def _names(self, columns: list[int] | range, joiner: str = ", ") -> str:
        return some(self.header[column] for column in columns).replace(", ", joiner)


def same_classes(first: list[str | None], second: list[str | None]) -> bool:
    """Whether two labellings differ only in their names, where both have one."""
    pairs = {pair for pair in zip(first, second, strict=True) if all(pair)}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _flag(cell: str) -> bool | None:
    return FLAGS.get(cell) if len(cell) < 2 else FLAGS.get((read_label(cell) or "").lower())


def listed(cell: str) -> list[str]:
    """The labels in a cell, which may be a list, or Label Studio's {"choices": [...]}."""
    if match := re.fullmatch(r"""(?:\{["']choices["']: ?)?(\[(?:["'\d][^][]*)?\])\}?""", cell):
        with suppress(ValueError, SyntaxError):
            return list(map(str, ast.literal_eval(match[1])))
    return [cell]
