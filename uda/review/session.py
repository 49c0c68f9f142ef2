"""One run under review: its answers, which are on disk before anyone is told so, and its model."""

import json
import os
import shlex
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from uda.answers.earlier import is_real
from uda.answers.forms import listing
from uda.answers.home import Answers, hand_down
from uda.data import Sample
from uda.data.images.previews import found_again
from uda.data.labels.answers import spell
from uda.data.labels.classes import UNKNOWN
from uda.data.labels.spellings import MARKS, NO_CLASS
from uda.data.readers.table_columns import listed, read_label
from uda.errors import Missing, UdaError
from uda.reports.page import answers_in_page, content_of, refresh_verdict, render_page
from uda.reports.summary import shortened, why_not_repeatable
from uda.review.refitter import Refitter
from uda.review.replay import trusted_settings
from uda.runs.config.methods import RecipeSettings
from uda.storage.atomic import write_atomically
from uda.storage.checkpoints import read_checkpoint
from uda.storage.locks import acquired
from uda.storage.moving import relocated
from uda.storage.run_files import RunFiles, read_json

Changes = Mapping[int, str]  # By an image's number: a class, or nothing for a skip.


class Session:
    """It is not for several threads at once, but for `page` and `image`."""

    def __init__(self, folder: Path, trust: Collection[str] = ()) -> None:
        self.run = run = RunFiles(folder.absolute())
        if not run.result.exists():
            raise UdaError(f"{folder} is not a finished run. Give the folder of its result.json.")
        self.trust, self.details = trust, read_checkpoint(run.diagnostics)
        self.answers, self.problem = Answers(run), why_not_repeatable(run)
        replay = None
        if not self.problem:
            with suppress(Missing), self._noting_the_problem():
                replay = trusted_settings(run, trust, self.answers.plan.place)
        self.data, self.images = content_of(run, self.details, self.answers, whole=True)
        if not self.data["canTeach"]:
            raise UdaError(
                f"The target of {folder} is not made of image files, so there is nothing to serve. "
                "Its report.html holds what pictures there are, and can check the model."
            )
        if_taken = f"Another `uda review` has {run.path} open. Use that, or stop it."
        self._lock = acquired(run.path / ".review.lock", 0, if_taken)
        place = str(shortened(run.path))
        self.data |= {
            "checked": {row: self.answers.predicted[row] for row in self.answers.listed},
            "folder": place,
            "predict": shlex.join(["uda", "predict", f"checkpoint={place}", "images=FOLDER"]),
        }
        self.taught = self.data["taught"]
        self.size = self._page_state().get("size", 0)
        self.fitted, self.fits, self.effect = dict(self.taught), 0, dict[str, int]()
        self._samples: dict[int, Sample] = {}
        with self._changing():
            self.data["startedBehind"] = bool(self._unfitted())
        self.refitter, self.is_live = (
            None,
            bool(replay and isinstance(replay[0].method, RecipeSettings)),
        )
        if replay:
            lasting = set(self.details["classes"]) - set(self.taught.values())
            self.refitter = Refitter(run, *replay, lasting, self.answers.contents)
        self._warming = threading.Thread(target=self._warm, args=[self._given()], daemon=True)
        self._warming.start()

    def wait_until_ready(self) -> None:
        """The page is served at once, while the features are read and studied."""
        self._warming.join()

    def close(self) -> None:
        self._lock.release()

    def page(self) -> str:
        now = {"fits": self.fits, "state": self.state()}
        return render_page(self.answers, self.details, self.data | now, {})

    def image(self, number: int) -> Sample | None:
        """None if it is gone, or is no longer the image that the run saw."""
        image = self.images[number]
        content = image.get("content") if is_real(image.get("content", "")) else None
        return found_again(image | {"path": relocated(image["path"], self.run), "content": content})

    def state(self) -> dict[str, Any]:
        is_live, faults = self.is_live and not self.problem, self.answers.faults(self.run.audit)
        checks, rows = self._in_page["checks"], self.answers.listed
        return self._in_page | {
            "size": max(self.size, sum(1 for _ in takewhile(checks.__contains__, rows))),
            "measured": self.answers.found["new_accuracy_interval"],
            "unfitted": len(self._unfitted()) if is_live else 0,
            "isLive": is_live,
            "canSave": bool(self.refitter),
            "effect": self.effect,
            "problem": self.problem,
            "faults": listing(faults + self.answers.faults(self.run.review)),
        }

    def model(self) -> dict[str, Any]:
        keys = "classes", "counts", "predicted", "confidence", "questions"
        return {key: self.data[key] for key in keys} | {"fits": self.fits}

    def look(self) -> None:
        """Take in what a spreadsheet or `uda audit` has added meanwhile."""
        with self._changing():
            pass

    def teach(self, changes: Changes) -> list[str]:
        """Each of these returns the ids of its entries in the record, which `undo` takes."""
        return self._give(changes, [*range(len(self.answers.contents)), *self.taught], False)

    def check(self, changes: Changes, size: int | None = None) -> list[str]:
        """`size` is how far down the list the page is to ask."""
        if size:
            self.size = min(size, len(self.answers.listed))
            self._keep(size=self.size)
        return self._give(changes, range(len(self.answers.contents)), True)

    def remove(self, shown: Changes) -> list[str]:
        """Take back the answers that a page has `shown`, but none that has been corrected since."""
        with self._changing():
            record, labels = self.answers.record, self._labels()
            ids = [
                entry.id
                for number, name in shown.items()
                if labels.get(number) == name
                and record.answers.get(image := self.images[number]["content"]) == name
                for entry in record.by_image[image]
                if number in self.taught or not entry.random
            ]
            return self.answers.add({"withdraws": ids}) if ids else []

    def undo(self, ids: Collection[str]) -> list[str]:
        with self._changing():
            return self.answers.add({"withdraws": ids}) if ids else []

    def refit(self) -> None:
        self.wait_until_ready()
        if not (self.refitter and self.is_live and (batch := self._unfitted())):
            return
        data, labels, given = self.data, self._labels(), self._given()
        with self._noting_the_problem():
            fit = self.refitter.fit(given)
        before, contents = [data["classes"][n] for n in data["predicted"]], self.answers.contents
        found = [fit.predictions.get(i, (old, 0)) for i, old in zip(contents, before, strict=True)]
        names = [labels.get(row, name) for row, (name, _) in enumerate(found)]
        batch = [row for row in batch if row in labels and row < len(before)]
        self.effect = {
            "used": len(given),
            "changed": sum(
                names[row] != old for row, old in enumerate(before) if row not in labels
            ),
            "batch": len(batch),
            "right": sum(labels[row] == before[row] for row in batch),
        }
        counts, rows = Counter(names), {image: row for row, image in enumerate(contents)}
        numbers = {name: k for k, name in enumerate(dict.fromkeys([*fit.classes, *counts]))}
        self.data = data | {
            "classes": list(numbers),
            "counts": [counts[name] for name in numbers],
            "predicted": [numbers[name] for name in names],
            "confidence": [
                round(confidence, 4) if name == own else 1.0  # The user's word stands.
                for name, (own, confidence) in zip(names, found, strict=True)
            ],
            "questions": [rows[i] for i in fit.questions if i in rows and self.answers.is_open(i)],
        }
        self.fitted, self.fits = labels, self.fits + 1

    def save(self, with_checks: bool = False) -> "Session":
        """Make the run that the answers give, and hand over to it."""
        self.wait_until_ready()
        self.look()
        if not self.refitter or not (given := self._given(with_checks)):
            raise UdaError(self.problem or "There is no answer to learn from yet.")
        folder = self.refitter.save(given)
        if folder.resolve() == self.run.path.resolve():
            raise UdaError("This model has been taught these answers already.")
        self._keep(saved=os.path.relpath(folder.resolve(), self.run.path.resolve()))
        refresh_verdict(hand_down(self.run, RunFiles(folder)))
        following = Session(folder, self.trust)
        if self.size and not following.size and not with_checks:
            following.check({}, self.size)
        self.close()
        return following

    def _give(self, changes: Changes, allowed: Collection[int], random: bool) -> list[str]:
        if not changes.keys() <= set(allowed):
            raise UdaError("That image cannot be answered here. Reload the page.")
        for number, name in changes.items():
            if name and not self.image(number):
                raise UdaError(f"{self.data['paths'][number]} is missing or changed, so skip it.")
        with self._changing():
            known = [*self.details["classes"], *self._labels().values()]
            may_add, entries = random or self.data["canGrow"], []
            for number, name in changes.items():
                if name:
                    known.append(name := _spelt(name, set(known), may_add))
                image = self.images[number]["content"]
                entries.append({"image": image, "answer": name or None, "random": random})
            return self.answers.add(*entries)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        before = self.answers.found
        with self.answers.changing():
            self._in_page = answers_in_page(self.answers, self.images, self.taught)
            yield
        self._in_page = answers_in_page(self.answers, self.images, self.taught)
        if self.answers.found != before:
            refresh_verdict(self.answers)

    def _warm(self, given: list[Sample]) -> None:
        if self.refitter and self.is_live:
            with suppress(UdaError), self._noting_the_problem():
                self.refitter.study(given)

    @contextmanager
    def _noting_the_problem(self) -> Iterator[None]:
        """Such as a source that is gone. Answering and checking go on without the refitter."""
        try:
            yield
        except UdaError as error:
            self.problem = str(error)
            raise
        self.problem = None

    def _labels(self, with_checks: bool = False) -> dict[int, str]:
        """What a new model would learn. One that cannot grow learns no answer of a new class."""
        checks = self._in_page["checks"] if with_checks else {}
        every = {n: name for n, name in (self.taught | self._in_page["answers"]).items() if name}
        return {
            number: name
            for number, name in (checks | every).items()
            if name in self.details["classes"] or name and self.data["canGrow"]
        }

    def _unfitted(self) -> list[int]:
        labels = self._labels()
        return [n for n in labels | self.fitted if labels.get(n) != self.fitted.get(n)]

    def _given(self, with_checks: bool = False) -> list[Sample]:
        """The answered images that are still there, and of copies one."""
        given = {}
        for number, name in self._labels(with_checks).items():
            known = self._samples.get(number)
            if sample := known if known and os.path.isfile(known.path) else self.image(number):
                self._samples[number] = sample
                given[sample.content] = replace(
                    sample, path=os.path.abspath(sample.path), label=name
                )
        return list(given.values())

    def _page_state(self) -> dict[str, Any]:
        return read_json(self.run.page_state) if self.run.page_state.exists() else {}

    def _keep(self, **values: Any) -> None:
        write_atomically(self.run.page_state, json.dumps(self._page_state() | values))


def _spelt(name: str, classes: Collection[str], may_add: bool) -> str:
    """A new name must be such that a table gives it back."""
    name = spell(name, {UNKNOWN, *classes}, may_add=True)
    is_plain = read_label(name) == name and listed(name) == [name] and name.isprintable()
    if name not in classes and not (
        may_add and is_plain and name not in MARKS and not NO_CLASS.fullmatch(name)
    ):
        raise UdaError(f"{name} cannot be a new class of this model.")
    return name
