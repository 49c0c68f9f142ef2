"""A finished run's answers. Whatever reads or changes them goes through `Answers`."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from uda.answers import earlier
from uda.answers.audit import Predictions, conclusion, listed_rows, measure
from uda.answers.forms import (
    AUDIT_COLUMNS,
    REVIEW_COLUMNS,
    SKIPPED,
    CannotMeasure,
    Filled,
    Places,
    fill_in,
    listing,
    read_form,
)
from uda.answers.lineage import split_hashes
from uda.answers.plan import Earlier, Plan, predictions_hash
from uda.answers.record import Entry, Record, changed_at, id_of
from uda.data.domain import Sample
from uda.errors import UdaError
from uda.storage.atomic import write_atomically
from uda.storage.csv_files import write_csv
from uda.storage.locks import acquired
from uda.storage.run_files import RunFiles, read_json
from uda.storage.upgrade import FORMAT_VERSION

EMPTY = Filled({}, {})


class Answers:
    """`record` holds what has been typed into the run's forms too. Only `changing` writes."""

    def __init__(self, run: RunFiles) -> None:
        self.run, self.name = run, run.name
        self.paths, self.predicted, self.confidence = run.read_predictions()
        self.plan, self.contents, self._imported = stored_plan(run)
        self.found: dict[str, Any] = {}  # The audit, as it was last written.
        if self.plan.predictions != predictions_hash(self.predicted):
            raise UdaError(
                f"{run.predictions} is not as the run wrote it. Move it away, and the run's own "
                "command makes it again."
            )
        rows = listed_rows(self.plan, self.contents)
        self.listed = [row for row in rows if self.contents[row] not in self.plan.learnt]
        self.reload()

    def reload(self) -> None:
        """A row of a form is an answer if it has changed since uda last read or wrote it."""
        run = self.run
        self.record = Record.read(run.answers).plus(self._imported)
        self._seen = read_json(run.forms_seen) if run.forms_seen.exists() else {}
        self._filled: dict[Path, Filled] = {}
        for form in filter(Path.exists, (run.review, run.audit)):
            seen = self._seen.get(form.name)
            try:
                self._filled[form] = filled = self._read(form, form == run.audit, seen or {})
            except UdaError as error:  # A form with no row is as the run wrote it.
                if len(form.read_bytes().splitlines()) > 1:
                    self._filled[form] = Filled({}, {"": error})
                continue
            before = self.plan.learnt if seen is None else seen  # review.csv begins with those.
            given = self.record.ever_given  # If the record is lost, the form is its last copy.
            new = {
                i: a for i, a in filled.answers.items() if a != before.get(i) or (i, a) not in given
            }
            self._take(new, form, form == run.audit, is_newest=seen is not None)
            self._seen[form.name] = filled.answers

    def is_open(self, image: str) -> bool:
        """Whether the review may ask about it: it is not learnt from, nor was it skipped."""
        return image not in self.plan.learnt and self.record.to_teach.get(image) != SKIPPED

    def faults(self, form: Path) -> list[UdaError]:
        """One for each row that cannot be used, and that stays in its file."""
        return list(self._filled.get(form, EMPTY).faults.values())

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Read the forms, let the block add to the record, and write all that follows from it."""
        lock = acquired(self.run.path / ".answers.lock")
        try:
            self.reload()
            yield
            self.record.write(self.run.answers)
            self._write_seen()
            if "learnt" not in self.run.read_asked().get("audit", {}):
                store_plan(self.run, self.plan, self.contents)
            self._write_forms()
            self._publish()
        except BaseException:
            self.reload()
            raise
        finally:
            lock.release()

    def add(self, *entries: Mapping[str, Any]) -> list[str]:
        """Each holds the fields of an `Entry`. Returns their ids, by which they are withdrawn."""
        time = self.record.after_all()
        made = [Entry(time=time, run=self.name, **own) for own in entries]
        self.record = self.record.plus(made)
        return [entry.id for entry in made]

    def take_audit(self, table: Path) -> list[UdaError]:
        """A copy of audit.csv, or a download. Returns why some of its rows were left out.

        Nothing is taken from one that has a slip in it.
        """
        answers, found = self._read(table, True, {})
        faults = list(found.values())
        if faults and not (answers and all(isinstance(own, CannotMeasure) for own in faults)):
            raise UdaError(listing(faults))
        newest = {image: self.record.newest(image, own) for image, own in answers.items()}
        self._take(newest, table, True, is_newest=True)
        return faults + [
            CannotMeasure(
                f"{table}: you have since corrected {self.paths[self.contents.index(image)]} from "
                f"{own} to {newest[image]}. To go back, write that in {self.run.audit}."
            )
            for image, own in answers.items()
            if own != newest[image]
        ]

    def as_earlier(self) -> Earlier:
        found, rows = self.audit(), listed_rows(self.plan, self.contents)
        audited = rows[: found["answers"] + found["skipped"]]
        return Earlier(self.plan.passed, [self.contents[row] for row in audited])

    def audit(self) -> dict[str, Any]:
        return measure(self.plan, self.record, self._predictions, self.name)

    @cached_property
    def _predictions(self) -> Predictions:
        numbers = {name: number for number, name in enumerate(self.plan.classes)}
        classes = np.array([numbers[name] for name in self.predicted])
        return Predictions(self.contents, classes, np.array(self.confidence))

    @cached_property
    def _places(self) -> Places:
        asked = self.run.read_asked().get("images", {})
        images = asked | dict(zip(self.paths, self.contents, strict=True))
        return Places(images, self.run.target_folder())

    def _read(self, table: Path, is_audit: bool, seen: Mapping[str, str]) -> Filled:
        listed = {self.contents[row] for row in self.listed}

        def check(written: str, path: str | None, answer: str) -> None:
            image = self._places.images[path] if path else None
            if not is_audit:
                if not path:
                    raise UdaError(
                        f"{written} is no image of this run, so only a new run reads it."
                    )
            elif image in self.plan.learnt:
                raise CannotMeasure(
                    f"the run was taught {written}, so it cannot measure the run. Remove the row, "
                    "and answer this run's own audit.csv."
                )
            elif not path or image not in listed:
                raise (CannotMeasure if path else UdaError)(
                    f"{written} is not in this run's audit.csv, so it is no part of the random "
                    "sample. Remove the row."
                )
            elif answer != seen.get(image) and self._has_changed(path, image):
                raise CannotMeasure(
                    f"{written} has changed since the run, so its prediction is of another image. "
                    "Restore the image, or clear this answer."
                )

        return read_form(table, self._places, self.plan.classes, check)

    def _has_changed(self, path: str, image: str) -> bool:
        is_there = self.plan.are_files and earlier.is_real(image) and os.path.isfile(path)
        return is_there and Sample(path).content.hex() != image

    def _take(self, answers: Mapping[str, str], table: Path, random: bool, is_newest: bool) -> None:
        record, time = self.record, changed_at(table)
        time, asked = record.after_all(time) if is_newest else time, record.to_teach
        is_asked = record.drawn.__contains__ if random else asked.__contains__
        self.record = record.plus(
            Entry(
                id=id_of(self.name, table.name, image, answer, len(record.entries)),
                time=time,
                image=image,
                answer=answer or None,
                random=random,
                via=table.name,
                run=self.name,
            )
            for image, answer in answers.items()
            if not is_asked(image) or answer and answer != record.answers.get(image)
        )

    def _write_forms(self) -> None:
        run, record, contents = self.run, self.record, self.contents
        if not run.audit.exists() or not run.audit.stat().st_size:
            blank = ((self.paths[row], "") for row in self.listed)
            write_csv(run.audit, AUDIT_COLUMNS, blank, for_excel=True)
            self._seen[run.audit.name] = {}
        checked = record.drawn.intersection(contents[row] for row in self.listed)
        taught = {image for image, answer in record.to_teach.items() if answer}
        for form, columns, images in (
            (run.audit, AUDIT_COLUMNS, checked),
            (run.review, REVIEW_COLUMNS, taught.intersection(contents)),
        ):
            seen, faults = self._seen.get(form.name, {}), self._filled.get(form, EMPTY).faults
            wanted = {image: record.answers.get(image, "") for image in sorted({*images, *seen})}
            changes = {i: a for i, a in wanted.items() if a != seen.get(i, "") and i not in faults}

            def row_for(image: str, width: int = len(columns) - 1) -> list[str]:
                row = contents.index(image)
                return [self.paths[row], self.predicted[row]][:width]

            with suppress(UdaError):  # Excel may hold it. The record has the answers all the same.
                if (
                    changes
                    and "" not in faults
                    and fill_in(form, columns, self._places, changes, row_for)
                ):
                    self._seen[form.name] = {i: a for i, a in (seen | changes).items() if a}
        self._write_seen()

    def _write_seen(self) -> None:
        write_atomically(self.run.forms_seen, json.dumps(self._seen))

    def _publish(self) -> None:
        self.found = self.audit()
        if self.found["answers"] or self.run.audit_result.exists():
            write_atomically(self.run.audit_result, json.dumps(self.found, indent=2) + "\n")
        try:
            result = self.run.read_result() | conclusion(self.found)
        except UdaError:  # A run that is ending writes its result afterwards.
            return
        if (result := result | {"format_version": FORMAT_VERSION}) != read_json(self.run.result):
            write_atomically(self.run.result, json.dumps(result, indent=2) + "\n")


def stored_plan(run: RunFiles) -> tuple[Plan, list[str], list[Entry]]:
    """With each predicted image's contents, and the answers that an earlier release kept apart."""
    if "learnt" not in (stored := run.read_asked().get("audit", {})):
        return earlier.upgraded(run)
    return Plan(**stored), split_hashes(run.read_contents()), []


def store_plan(run: RunFiles, plan: Plan, contents: Iterable[str]) -> None:
    write_atomically(run.contents, "".join(contents))
    write_atomically(run.asked, json.dumps(run.read_asked() | {"audit": plan._asdict()}))


def hand_down(run: RunFiles, successor: RunFiles) -> "Answers":
    """Also the answers that `run` was given after its successor had been made."""
    theirs = Answers(run).record
    with (own := Answers(successor)).changing():
        own.record = own.record.plus(theirs.entries)
    return own


def standing(run: RunFiles) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """A run's result, and its audit if it has one. An earlier release's is worked out again."""
    result = run.read_result()
    audit = read_json(run.audit_result) if run.audit_result.exists() else {}
    if audit and "new_accuracy" not in audit:
        audit = {}
        with suppress(UdaError):
            audit = Answers(run).audit()
            result |= conclusion(audit)
    return result, audit if audit.get("answers") else None
