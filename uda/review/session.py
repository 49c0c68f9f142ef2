"""One run under review: its answers, which are on disk before anyone is told so, and its model."""

import json
import os
import shlex
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from uda.data import Sample
from uda.data.images.previews import found_again
from uda.data.labels.classes import UNKNOWN
from uda.data.labels.names import composed, misspelt, simplified
from uda.data.labels.spellings import MARKS, NO_CLASS
from uda.data.readers.table_columns import listed, read_label
from uda.errors import UdaError, nearest
from uda.reports.page import content_of, refresh_verdict, render_page
from uda.reports.summary import shortened, why_not_repeatable
from uda.review.learner import Learner
from uda.review.replay import trusted_settings
from uda.runs.outputs.audit import audit_plan, read_audit_answers, record_audit
from uda.storage.atomic import unwritable, write_atomically
from uda.storage.checkpoints import read_checkpoint
from uda.storage.csv_files import write_csv
from uda.storage.run_files import RunFiles, read_json

SKIPPED = ""
Changes = Mapping[int, str | None]  # By an image's number: a class, SKIPPED, or None to forget.


class Session:
    """It is not for several threads at once, but for `page` and `image`."""

    def __init__(self, folder: Path, trust: Collection[str] = ()) -> None:
        self.run = run = RunFiles(folder)
        if not run.result.exists():
            raise UdaError(f"{folder} is not a finished run. Give the folder of its result.json.")
        self.trust, self.details = trust, read_checkpoint(run.diagnostics)
        self.problem = why_not_repeatable(run)
        settings = None if self.problem else trusted_settings(run, trust)
        self._lock = _claim(run)
        plan = audit_plan(run)
        self.data, self.images = content_of(run, self.details, whole=True)
        if not self.data["canTeach"]:
            raise UdaError(
                f"The target of {folder} is not made of image files, so there is nothing to serve. "
                "Its report.html holds what pictures there are, and can check the model."
            )
        self.taught, place = self.data["taught"], str(shortened(run.path))
        self.data |= {
            "audit": plan["rows"],
            "checked": {r: self.data["classes"][self.data["predicted"][r]] for r in plan["rows"]},
            "folder": place,
            "predict": shlex.join(["uda", "predict", f"checkpoint={place}", "images=FOLDER"]),
        }
        self.file = run.path / "review.json"
        stored = read_json(self.file) if self.file.exists() else {}
        self.answers = {int(number): name for number, name in stored.get("answers", {}).items()}
        self.contents = run.read_asked().get("images", {}) | stored.get("contents", {})
        self.size = stored.get("size", 0)
        self.checks = dict.fromkeys(stored.get("passed", ()), SKIPPED)
        self.checks |= read_audit_answers(run.audit, run, plan) if plan["rows"] else {}
        self.fitted, self.fits, self.effect = dict(self.taught), 0, dict[str, int]()
        self._samples: dict[int, Sample] = {}
        self.learner, self.is_live = None, bool(settings and settings.method.is_recipe)
        if settings:
            lasting = set(self.details["classes"]) - set(self.taught.values())
            paths = [image["path"] for image in self.images[: len(self.data["predicted"])]]
            self.learner = Learner(run, settings, lasting, paths)
        self._warming = threading.Thread(target=self._warm, args=[self._given()], daemon=True)
        self._warming.start()

    def wait_until_ready(self) -> None:
        """The page is served at once, while the features are read and studied."""
        self._warming.join()

    def close(self) -> None:
        self._lock.release()

    def page(self) -> str:
        now = {"fits": self.fits, "state": self.state()}
        return render_page(self.run, self.details, self.data | now, {})

    def image(self, number: int) -> Sample | None:
        """None if it is gone, or is no longer the image that was asked about."""
        image = self.images[number]
        return found_again({"content": self.contents.get(image["path"]), **image})

    def state(self) -> dict[str, Any]:
        own = {"answers": dict(self.answers), "checks": dict(self.checks), "size": self.size}
        is_live = self.is_live and not self.problem
        return own | {
            "unfitted": len(self._unfitted()) if is_live else 0,
            "isLive": is_live,
            "canSave": bool(self.learner),
            "effect": self.effect,
            "problem": self.problem,
        }

    def model(self) -> dict[str, Any]:
        keys = "classes", "counts", "predicted", "confidence", "questions"
        return {key: self.data[key] for key in keys} | {"fits": self.fits}

    def teach(self, changes: Changes) -> None:
        changes = self._spelt(changes, [*range(len(self.data["predicted"])), *self.taught], True)
        for number, name in changes.items():
            if name:
                if not (sample := self.image(number)):
                    raise UdaError(f"{self.data['paths'][number]} is missing, so skip it.")
                self.contents[sample.path] = sample.content.hex()
        self._keep(_changed(self.answers, changes), self.checks, self.size)

    def check(self, changes: Changes, size: int | None = None) -> None:
        """Nothing is measured before the `size` that was chosen beforehand is reached."""
        rows, size = self.data["audit"], size or self.size
        checks = _changed(self.checks, self._spelt(changes, rows[:size], False))
        table = ((self.images[row]["path"], checks.get(row, "")) for row in rows)
        write_csv(self.run.audit, ("path", "label"), table, for_excel=True)
        self._keep(self.answers, checks, min(size, len(rows)))
        if size and all(row in checks for row in rows[:size]):
            record_audit(self.run, {row: name for row, name in checks.items() if name})
            refresh_verdict(self.run)

    def refit(self) -> None:
        self.wait_until_ready()
        if not (self.learner and self.is_live and (batch := self._unfitted())):
            return
        data, labels, given = self.data, self._labels(), self._given()
        with self._noting_the_problem():
            fit = self.learner.fit(given)
        before = [data["classes"][number] for number in data["predicted"]]
        paths = [image["path"] for image in self.images[: len(before)]]
        found = [
            fit.predictions.get(path, (old, 0)) for path, old in zip(paths, before, strict=True)
        ]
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
        counts, rows = Counter(names), {path: row for row, path in enumerate(paths)}
        numbers = {name: k for k, name in enumerate(dict.fromkeys([*fit.classes, *counts]))}
        self.data = data | {
            "classes": list(numbers),
            "counts": [counts[name] for name in numbers],
            "predicted": [numbers[name] for name in names],
            "confidence": [round(confidence, 4) for _, confidence in found],
            "questions": [rows[path] for path in fit.questions if path in rows],
        }
        self.fitted, self.fits = labels, self.fits + 1

    def save(self) -> "Session":
        """Make the run that these answers give, and hand over to it."""
        self.wait_until_ready()
        if not self.learner or not (given := self._given()):
            raise UdaError(self.problem or "There is no answer to learn from yet.")
        with self._noting_the_problem():
            folder = self.learner.save(given)
        if folder.resolve() == self.run.path.resolve():
            raise UdaError("This model has been taught these answers already.")
        following = Session(folder, self.trust)
        stored = read_json(self.file) if self.file.exists() else {}
        saved = os.path.relpath(folder.resolve(), self.run.path.resolve())
        write_atomically(self.file, json.dumps(stored | {"saved": saved}))
        self.close()
        return following

    def _warm(self, given: list[Sample]) -> None:
        if self.learner and self.is_live:
            with suppress(UdaError), self._noting_the_problem():
                self.learner.study(given)

    @contextmanager
    def _noting_the_problem(self) -> Iterator[None]:
        """Such as a source that is gone. Answering and checking go on without the learner."""
        try:
            yield
        except UdaError as error:
            self.problem = str(error)
            raise

    def _labels(self) -> dict[int, str]:
        return {number: name for number, name in (self.taught | self.answers).items() if name}

    def _unfitted(self) -> list[int]:
        labels = self._labels()
        return [n for n in labels | self.fitted if labels.get(n) != self.fitted.get(n)]

    def _given(self) -> list[Sample]:
        """The answered images that are still there. Among copies of one, the last answer holds."""
        given = {}
        for number, name in self._labels().items():
            known = self._samples.get(number)
            if sample := known if known and os.path.isfile(known.path) else self.image(number):
                self._samples[number] = sample
                given[sample.content] = replace(
                    sample, path=os.path.abspath(sample.path), label=name
                )
        return list(given.values())

    def _spelt(self, changes: Changes, allowed: Collection[int], is_taught: bool) -> Changes:
        """Each name as its class is spelt. A new one must be such that a table gives it back."""
        if not changes.keys() <= set(allowed):
            raise UdaError("That image cannot be answered here. Reload the page.")
        classes = [*self.details["classes"], *self._labels().values()]
        may_grow = self.data["canGrow"] or not is_taught
        known = {simplified(name): name for name in [*([UNKNOWN] if may_grow else []), *classes]}
        spelt = dict(changes)
        for number, name in changes.items():
            if not name or name in classes:
                continue
            if simplified(name) not in known:
                is_plain = (
                    read_label(name) == name and listed(name) == [name] and name.isprintable()
                )
                if not may_grow or not is_plain or name in MARKS or NO_CLASS.fullmatch(name):
                    raise UdaError(f"{name} cannot be a new class of this model.")
                if misspelt(name, known.values()):
                    close = nearest(name, known.values())
                    raise UdaError(f"{name} is too like {close}. Choose that, or another name.")
            spelt[number] = known.setdefault(simplified(name), composed(name) or name)
        return spelt

    def _keep(self, answers: dict[int, str], checks: dict[int, str], size: int) -> None:
        paths = (self.images[number]["path"] for number, name in answers.items() if name)
        stored = {
            "answers": answers,
            "contents": {path: self.contents.get(path) for path in paths},
            "size": size,
            "passed": [row for row, name in checks.items() if not name],
        }
        write_atomically(self.file, json.dumps(stored))
        self.answers, self.checks, self.size = answers, checks, size


def _changed(answers: Mapping[int, str], changes: Changes) -> dict[int, str]:
    kept = {number: name for number, name in answers.items() if number not in changes}
    return kept | {number: name for number, name in changes.items() if name is not None}


def _claim(run: RunFiles) -> FileLock:
    """The operating system drops the lock when its process dies."""
    lock = FileLock(run.path / ".review.lock", thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise UdaError(
            f"Another `uda review` has {run.path} open. Use that, or stop it."
        ) from error
    except OSError as error:
        raise unwritable(run.path, error) from error
    return lock
