"""From answers to new predictions, or to a new run, by the code that `uda adapt` runs."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from uda.data import Sample
from uda.errors import quietly
from uda.reports.files import write_page
from uda.review.replay import with_answers
from uda.runs.answers import record_asked
from uda.runs.config.settings import Settings
from uda.runs.fitting.job import Fitting
from uda.runs.run import open_run, prepared, start_or_resume
from uda.storage.atomic import write_atomically
from uda.storage.csv_files import csv_bytes
from uda.storage.run_files import RunFiles


class Fit(NamedTuple):
    """Each image's class and confidence by its path, and the paths to ask about next."""

    classes: list[str]
    predictions: dict[str, tuple[str, float]]
    questions: list[str]


class Learner:
    """`lasting` are the classes that the run has whatever its answers, and `paths` its target's."""

    def __init__(
        self, run: RunFiles, settings: Settings, lasting: Collection[str], paths: Collection[str]
    ) -> None:
        self.run, self.settings, self.lasting, self.paths = run, settings, set(lasting), set(paths)
        self.known = set(run.read_result()["classes"] or lasting)
        self._studied_for: object = None

    def study(self, given: Sequence[Sample]) -> None:
        """The slow part. It depends only on new classes, and on images outside the target."""
        outside = {(sample.path, sample.label) for sample in given if sample.path not in self.paths}
        needs = {sample.label for sample in given} - self.lasting, outside
        if needs == self._studied_for:
            return
        with quietly():
            fitting = prepared(*open_run(self._settings(given, self.run.path / ".answers.csv")))
            assert isinstance(fitting, Fitting)
            self._study, self._samples = fitting.study()[0], fitting.job.ordered.target.samples
        self._studied_for = needs

    def fit(self, given: Sequence[Sample]) -> Fit:
        self.study(given)
        classes, samples = list(self._study.task.classes), self._samples
        numbers = {s.content: classes.index(s.label) for s in given if s.label in classes}
        outcome = self._study.learn(torch.tensor([numbers.get(s.content, -1) for s in samples]))
        names = map(classes.__getitem__, outcome.predicted.tolist())
        found = zip(names, outcome.confidence.tolist(), strict=True)
        predictions = dict(zip((sample.path for sample in samples), found, strict=True))
        return Fit(classes, predictions, [samples[row].path for row in outcome.review])

    def save(self, given: Sequence[Sample]) -> Path:
        """The new run names its answers' file, so each set of answers has a file of its own."""
        name = f"answers-{hashlib.sha256(_table(given)).hexdigest()[:10]}.csv"
        folder = start_or_resume(self._settings(given, self.run.path / name)).folder
        if not RunFiles(folder).report.exists():
            write_page(folder)
        return folder

    def _settings(self, given: Sequence[Sample], file: Path) -> Settings:
        if given:
            record_asked(self.run, given)
            write_atomically(file, _table(given))
        is_open = any(sample.label not in self.known for sample in given)
        return with_answers(self.settings, file if given else None, is_open)


def _table(given: Sequence[Sample]) -> bytes:
    return csv_bytes(("path", "label"), sorted((s.path, s.label) for s in given))
