"""Tables in which people give answers: review.csv, audit.csv, and the page's downloads."""

import csv
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from uda.data.labels.answers import spell
from uda.data.labels.names import folded
from uda.data.labels.spellings import MARKS
from uda.data.readers.options import Reading
from uda.data.readers.tables import read_rows
from uda.errors import UdaError
from uda.messages import quietly
from uda.storage.csv_files import read_csv, unescaped, write_csv

SKIPPED = ""
AUDIT_COLUMNS, REVIEW_COLUMNS = ("path", "label"), ("path", "prediction", "label")


class Places:
    """From a path in a table to its image. `images` holds the contents by path."""

    def __init__(self, images: Mapping[str, str], folder: str) -> None:
        self.images, self.folder = images, folder

    def find(self, written: str, table: Path) -> str | None:
        """The path as the run knows it."""
        starts = "", table.absolute().parent, self.folder
        paths = [os.path.normpath(os.path.join(start, written)) for start in starts]
        exact = next((path for path in paths if path in self.images), None)
        return exact or next(filter(None, (self._loosely.get(folded(p)) for p in paths)), None)

    @cached_property
    def _loosely(self) -> dict[str, str]:
        return {folded(os.path.normpath(path)): path for path in self.images}


class CannotMeasure(UdaError):
    """An answer that is in order, but about an image that says nothing of the model."""


class Filled(NamedTuple):
    """The answers by image, and why each other row cannot be used, by its image."""

    answers: dict[str, str]
    faults: dict[str, UdaError]


# Of a row's path as it is written and as the run knows it, and its answer. It raises UdaError.
Check = Callable[[str, str | None, str], None]


def read_form(table: Path, places: Places, classes: Collection[str], check: Check) -> Filled:
    """A mark such as ? is a skip, and a blank is nothing at all."""
    answers: dict[str, str] = {}
    faults: dict[str, UdaError] = {}
    try:
        with quietly():
            rows = read_rows(table, Reading(role="target_labelled", labels_as_written=True)).rows
    except UdaError as error:  # An audit has none of a dataset's settings.
        sentences = re.split(r"(?<=[.?]) ", str(error))
        advice = "Save it as CSV in UTF-8, with the columns `path` and `label`."
        raise UdaError(
            " ".join([*(own for own in sentences if "dataset.lists." not in own), advice])
        ) from None
    for line, written, label, _ in rows:
        if label is None:
            continue
        path = places.find(written, table)
        image = places.images[path] if path else written
        try:
            is_skip = label in MARKS and label not in classes
            answer = SKIPPED if is_skip else spell(label, classes, may_add=True)
            check(written, path, answer)
            if answer and answers.get(image, answer) not in (answer, SKIPPED):
                raise UdaError(f"{written} has two different answers. Keep one.")
            answers[image] = answer or answers.get(image, SKIPPED)
        except UdaError as error:
            faults.setdefault(image, type(error)(f"{table}, line {line}: {error}"))
    return Filled({i: answer for i, answer in answers.items() if i not in faults}, faults)


def fill_in(
    table: Path,
    columns: Sequence[str],
    places: Places,
    changes: Mapping[str, str],
    row_for: Callable[[str], Sequence[str] | None],
) -> bool:
    """Write the `changes` into the last column, if the user has left the table in our shape.

    `row_for` gives the other cells for an image that has no row yet.
    """
    try:
        header, *rows = [list(map(unescaped, row)) for row in read_csv(table) if row]
    except (OSError, ValueError, csv.Error):
        return False
    if tuple(header) != columns or any(len(row) != len(columns) for row in rows):
        return False
    absent = {image: answer for image, answer in changes.items() if answer}
    for row in rows:
        if (path := places.find(row[0], table)) and (image := places.images[path]) in changes:
            row[-1] = changes[image]
            absent.pop(image, None)
    rows += [[*cells, answer] for image, answer in absent.items() if (cells := row_for(image))]
    write_csv(table, columns, rows, for_excel=True)
    return True


def listing(faults: Sequence[UdaError], limit: int = 5) -> str:
    more = [f"and {len(faults) - limit:,} more rows"] * (len(faults) > limit)
    return "\n".join([*map(str, faults[:limit]), *more])
