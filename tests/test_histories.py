"""Random histories of a project, held against a plain account of what the user was told."""

import itertools
import json
import os
import random
from contextlib import suppress
from pathlib import Path

import colours
import pytest
from colours import KNOWN, paint, write_table
from support import read_csv

import uda
from uda.answers.home import Answers
from uda.review.session import Session


class Killed(BaseException):
    pass


class Project:
    """Images go by their file's name. `given` holds each acknowledged answer that stands."""

    def __init__(self, rng, root, monkeypatch):
        self.rng, self.root, self.patch, self.places = rng, root, monkeypatch, itertools.count()
        self.enter(root / "project")
        paint("source"), paint("target", count=25, noise=50, tint=15)
        self.given, self.tabs, self.learnt = [], ([], []), set()
        self.session = Session(colours.run().folder)

    def enter(self, folder):
        folder.mkdir(exist_ok=True), self.patch.chdir(folder)

    @property
    def folder(self):
        return self.session.run.path

    @property
    def newest(self):
        return dict(itertools.chain(*self.given))

    def name(self, row):
        return Path(self.session.data["paths"][row]).name

    def reopen(self, folder=None):
        self.session.wait_until_ready(), self.session.close()
        self.session = Session(folder or self.folder)

    def answers_to(self, rows):
        return {row: self.rng.choice([*KNOWN, ""]) for row in rows}

    def next_checks(self):
        checks = self.session.state()["checks"]
        return [row for row in self.session.data["audit"] if row not in checks][:4]

    def note(self, changes):
        self.given.append([(self.name(row), own) for row, own in changes.items() if own])
        return self.given[-1]

    def teach_in_a_tab(self):
        changes = self.answers_to(self.rng.sample(range(75), 2))
        self.rng.choice(self.tabs).append((self.session.teach(changes), self.note(changes)))

    def check_in_a_tab(self):
        changes = self.answers_to(self.next_checks())
        self.rng.choice(self.tabs).append((self.session.check(changes, 30), self.note(changes)))

    def undo(self):
        if tab := self.rng.choice(self.tabs):
            ids, noted = tab.pop()
            self.session.undo(ids), noted.clear()

    def type_into_a_form(self):
        if rows := read_csv(form := self.folder / self.rng.choice(["audit.csv", "review.csv"])):
            row = self.rng.choice(rows[:8])
            name = Path(row["path"]).name
            row["label"] = self.rng.choice([own for own in KNOWN if own != self.newest.get(name)])
            write_table(form, [own.values() for own in rows], rows[0].keys())
            self.given.append([(name, row["label"])])
            self.session.look()

    def audit_from_a_file(self):
        changes = {row: self.rng.choice(KNOWN) for row in self.next_checks()}
        if rows := [(self.session.data["paths"][row], own) for row, own in changes.items()]:
            uda.audit(self.folder, write_table("answers.csv", rows))
            self.note(changes), self.session.look()

    def save(self):
        self.session.wait_until_ready()
        with suppress(uda.UdaError):  # There is nothing new to learn.
            self.session = self.session.save(with_checks=self.rng.random() < 0.3)
        self.learnt |= set(map(self.name, self.session.taught))
        self.forget_undoing()

    def update(self):
        self.reopen(colours.run(self.folder, "target").folder)
        self.forget_undoing()

    def forget_undoing(self):
        """A new run means a reload. What its model has learnt can be corrected, but not undone."""
        self.tabs = [], []

    def move(self):
        self.session.wait_until_ready()
        place, name = self.root / f"project{next(self.places)}", self.folder.name
        os.rename(Path.cwd(), place), self.enter(place)
        self.reopen(place / "runs" / name)

    def remake(self):
        self.session.wait_until_ready()
        config = self.session.run.read_config()["dataset"]
        if os.path.exists(config["target"]) and config["source"]:
            (self.folder / self.rng.choice(["checkpoints/model.ckpt", "result.json"])).unlink()
            labelled = config["target_labelled"]
            colours.run(run_dir=self.folder, dataset__target_labelled=labelled)
            self.reopen()

    def kill_during_an_answer(self):
        """Before one of its files is replaced. It was not acknowledged, so it may count or not."""
        self.session.wait_until_ready()
        changes = {row: self.rng.choice(KNOWN) for row in self.next_checks()[:1]}
        turns, replace = iter(range(self.rng.randrange(4), -1, -1)), Path.replace

        def dying(partial, path):
            if not next(turns, 0):
                raise Killed
            return replace(partial, path)

        with self.patch.context() as patch, suppress(Killed):
            patch.setattr(Path, "replace", dying)
            self.session.check(changes)
        self.reopen()
        kept = self.session.state()["checks"]
        self.note({row: own for row, own in changes.items() if kept.get(row) == own})

    def verify(self):
        stored = Answers(self.session.run)
        names = {
            image: Path(p).name for image, p in zip(stored.contents, stored.paths, strict=True)
        }
        assert {names[image]: own for image, own in stored.record.answers.items()} == self.newest
        listed = [Path(row["path"]).name for row in read_csv(self.folder / "audit.csv")]
        assert not self.learnt.intersection(listed)
        found = uda.audit(self.folder)
        predicted = colours.predictions(self.folder)
        scored = [name for name in listed if name in self.newest][: found["answers"]]
        assert len(scored) == found["answers"]
        if scored:
            right = [predicted[name][0] == self.newest[name] for name in scored]
            assert found["new_accuracy"] == pytest.approx(sum(right) / len(right))
        told = json.loads((self.folder / "result.json").read_text())
        assert (told["verdict"], told["estimated_accuracy"]) == (
            found["verdict"],
            found["new_accuracy"],
        )
        assert f"<span>{found['verdict']}</span>" in self.session.page()


STEPS = [
    *[Project.teach_in_a_tab, Project.check_in_a_tab, Project.undo] * 2,
    *(Project.type_into_a_form, Project.audit_from_a_file, Project.kill_during_an_answer),
    *(Project.save, Project.save, Project.update, Project.move, Project.remake),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 5))))
def test_no_answer_is_lost_and_none_that_was_learnt_is_scored(seed, tmp_path, monkeypatch):
    project = Project(rng := random.Random(seed), tmp_path, monkeypatch)
    for step in rng.sample(STEPS * 2, len(STEPS) * 2):
        print(step.__name__)
        step(project)
        project.verify()
    project.session.wait_until_ready()
