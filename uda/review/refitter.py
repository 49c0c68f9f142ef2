"""From answers to new predictions, or to a new run, by the code that `uda adapt` runs."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from uda.answers.lineage import contents_of
from uda.data import Sample
from uda.errors import UdaError
from uda.messages import quietly
from uda.reports.files import write_page
from uda.runs.answers import record_asked
from uda.runs.config.settings import Settings
from uda.runs.config.settle import as_successor
from uda.runs.execution import learner_for
from uda.runs.lookup import find_run
from uda.runs.run import start_or_resume
from uda.storage.atomic import write_atomically
from uda.storage.csv_files import csv_bytes
from uda.storage.run_files import RunFiles

FOUND_BY_NAME = "data.source", "start_from", "backbone.weights", "backbone.second", "estimate"


class Fit(NamedTuple):
    """Each image's class and confidence by its contents, and the images to ask about next."""

    classes: list[str]
    predictions: dict[str, tuple[str, float]]
    questions: list[str]


class Refitter:
    """`lasting` are the classes that the run has whatever its answers, and `target` its images.

    `has_moved` says that some of the settings' places were found again by their names.
    """

    def __init__(
        self,
        run: RunFiles,
        settings: Settings,
        has_moved: bool,
        lasting: Collection[str],
        target: Collection[str],
    ) -> None:
        self.run, self.settings, self._has_moved = run, settings, has_moved
        self.lasting, self.target = set(lasting), set(target)
        self._studied_for: object = None

    def study(self, given: Sequence[Sample]) -> None:
        """The slow part. It depends only on new classes, and on images outside the target."""
        outside = {(s.content, s.label) for s in given if s.content.hex() not in self.target}
        needs = {sample.label for sample in given} - self.lasting, outside
        if needs == self._studied_for:
            return
        with quietly():
            fitting = learner_for(find_run(self._settings(given, self.run.path / ".answers.csv")))
            self._study = fitting.study()
            self._contents = contents_of(fitting.job.ordered.target)
        self._studied_for = needs

    def fit(self, given: Sequence[Sample]) -> Fit:
        self.study(given)
        classes, contents = list(self._study.given.classes), self._contents
        numbers = {s.content.hex(): classes.index(s.label) for s in given if s.label in classes}
        outcome = self._study.learn(torch.tensor([numbers.get(image, -1) for image in contents]))
        names = map(classes.__getitem__, outcome.predicted.tolist())
        found = zip(names, outcome.confidence.tolist(), strict=True)
        questions = [contents[row] for row in outcome.review]
        return Fit(classes, dict(zip(contents, found, strict=True)), questions)

    def save(self, given: Sequence[Sample]) -> Path:
        """The new run names its answers' file, so each set of answers has a file of its own."""
        name = f"answers-{hashlib.sha256(_table(given)).hexdigest()[:10]}.csv"
        folder = start_or_resume(self._settings(given, self.run.path / name)).folder
        if not RunFiles(folder).report.exists():
            write_page(folder)
        return folder

    def _settings(self, given: Sequence[Sample], file: Path) -> Settings:
        if self._has_moved:
            self._require_the_same_data()
        if given:
            record_asked(self.run, given)
            write_atomically(file, _table(given))
        return as_successor(self.settings, file if given else None, self.run.path)

    def _require_the_same_data(self) -> None:
        with quietly():
            found = find_run(self.settings)
        then, now = self.run.read_identity(), found.folder.identity
        is_same = all(then.get(key) == now.get(key) for key in FOUND_BY_NAME)
        if not is_same or self.target.isdisjoint(contents_of(found.task.target)):
            raise UdaError(
                "This run's images have moved, and those of the same names near it are others. "
                f"Correct the paths in {self.run.config}."
            )
        self._has_moved = False


def _table(given: Sequence[Sample]) -> bytes:
    return csv_bytes(("path", "label"), sorted((s.path, s.label) for s in given))
