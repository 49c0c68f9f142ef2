"""Tuning without target labels, and what a sweep's jobs leave behind."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from support import adapt, arguments, command, read_csv, result, state
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uda
from uda import UdaError
from uda.choices import LABEL_FREE
from uda.reports.records import find_runs
from uda.reports.tables import build_tables

SHORT = "dataset=domains", "method=source_only", "trainer.max_steps=6", "dataset.batch_size=16"
SEARCH = "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", *SHORT, "dataset.root=data"


def write_features(root, shuffled=False):
    Path(root).mkdir()
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    for shift, name in enumerate("ab"):
        features = rng.normal(size=(90, 6)) + 2 * np.eye(6)[labels] + shift
        given = np.random.default_rng(1).permutation(labels) if shuffled and shift else labels
        np.savez(f"{root}/{name}.npz", features=features, labels=given)


def test_shuffling_the_targets_labels_changes_no_chosen_setting():
    def chosen(root):
        grid = "task=a-b", "method.lr=0.0001,0.01,0.3", f"dataset.root={root}"
        command("train", "-m", *SHORT, *grid, f"runs_root={root}-runs")
        runs = find_runs(Path(f"{root}-runs"))[0]
        return [build_tables(runs, choose=score)[1].rows[0] for score in LABEL_FREE]

    write_features("true"), write_features("shuffled", shuffled=True)
    for true, shuffled in zip(chosen("true"), chosen("shuffled"), strict=True):
        assert (true[4], true[5].numbers) == (shuffled[4], shuffled[5].numbers)
        assert true[6] != shuffled[6], "the accuracy does change"


def test_optuna_maximises_the_objective_goes_past_a_failure_and_resumes():
    write_features("data")
    space = "task=a-b", "method.lr=interval(-0.1,0.1)", "objective=information_maximisation"
    first = command("train", *SEARCH, *space, "hydra.sweeper.n_trials=6").out
    results = [run.result for run in find_runs(Path("runs"))[0]]
    _, *_, best = sorted(results, key=lambda own: own["information_maximisation"])
    found = f"{best['information_maximisation']:.4f}, at method.lr={best['settings']['method.lr']}"
    assert f"The best objective is {found}" in first and "failed: method.lr=-0." in first
    again = command("train", *SEARCH, *space, "hydra.sweeper.n_trials=6").out
    assert found in again and not re.search(r"\d finished", again)


def test_optuna_keeps_its_study_in_sqlite():
    write_features("data")
    space = "task=a-b", "method.lr=interval(0.01,0.1)", "hydra.sweeper.n_trials=2"
    command("train", *SEARCH, *space, "hydra.sweeper.storage=sqlite:///study.db")
    with closing(sqlite3.connect("study.db")) as study:
        assert study.execute("select state from trials").fetchall() == [("COMPLETE",)] * 2


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["task=a-b", "objective=target_accuracy"], "target labels may not choose"),
        ([], "would pick the best task"),
        (["task=a-b", "method.lr=choice(-1,-2)"], "No trial"),
    ],
)
def test_a_search_that_cannot_be_honest_is_refused(more, message):
    write_features("data")
    assert message in command("train", *SEARCH, *more, expect=1).err
    assert not find_runs(Path("runs"))[0]


def test_an_objective_is_checked_before_training(domains):
    with pytest.raises(UdaError, match="target labels may not choose"):
        adapt(domains, objective="oracle_target_accuracy")
    with pytest.raises(UdaError, match="needs a hold-out"):
        adapt(domains, objective="deep_embedded_validation", dataset__holdout=0)


@pytest.mark.parametrize("frozen", [True, False])
def test_without_its_model_a_run_keeps_what_predicts_and_makes_it_later(domains, frozen):
    settings = {"backbone.frozen": frozen, "selection": "cluster_ami"}
    whole = adapt(domains, "dann", run_dir="whole", **settings).folder
    run = adapt(domains, "dann", save_model=False, **settings).folder
    kept = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    parts = {name.partition(".")[0] for name in kept["state_dict"]}
    assert parts == {"head", "backbone"}, "no library has an untrained network"
    assert "optimizer_states" not in kept and not (run / "checkpoints/model.ckpt").exists()
    assert adapt(domains, "dann", save_model=False, **settings).skipped
    before = (run / "result.json").read_text()
    assert (
        adapt(domains, "dann", **settings).skipped and (run / "result.json").read_text() == before
    )
    expected = {
        name: v for name, v in state(whole).items() if name.startswith(("head", "backbone"))
    }
    torch.testing.assert_close(dict(state(run)), expected, rtol=0, atol=0)
    assert list(uda.predict(run, domains / "target")) == list(
        uda.predict(whole, domains / "target")
    )


def test_a_run_without_its_model_predicts_and_is_mended():
    write_features("data")
    args = "train", *SHORT, "dataset.root=data", "task=a-b", "save_model=false", "run_dir=run"
    command(*args)
    rows = read_csv("run/predictions.csv")
    assert [p.prediction for p in uda.predict("run", "data/b.npz")] == [
        r["prediction"] for r in rows
    ]
    Path("run/predictions.csv").unlink()
    command(*args)
    assert read_csv("run/predictions.csv") == rows


def test_the_result_has_the_settings_that_were_used(domains):
    settings = result(adapt(domains, "dann", method__lr=0.05).folder)["settings"]
    assert [settings[key] for key in ("method.lr", "method.momentum", "dataset.batch_size")] == [
        0.05,
        0.9,
        6,
    ]


def test_tensorboard_has_each_step_once_after_a_kill(domains):
    args = *arguments(domains, "source_only"), "logger=tensorboard", "run_dir=run"
    command(*args, expect=143, TRIPWIRE="SIGTERM loss/total 3")
    command(*args, expect=-9, TRIPWIRE="SIGKILL loss/total 6")
    command(*args)
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss/total")
    losses = [float(row["loss/total"]) for row in read_csv("run/metrics.csv")]
    assert [event.step for event in events] == list(range(1, 17))
    assert [event.value for event in events] == pytest.approx(losses)


def test_a_sweeps_report_needs_no_torch(domains):
    adapt(domains, "dann", trainer__max_steps=1)
    program = "import sys; sys.modules['torch'] = None; from uda.commands.main import main; main()"
    subprocess.run([sys.executable, "-c", program, "report", "runs"], check=True)
    assert Path("runs/curves.png").exists()
