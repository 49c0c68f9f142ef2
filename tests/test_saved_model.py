"""A run that keeps only its head, and the weights that it borrows."""

import shutil
from pathlib import Path

import pytest
import timm
import torch
from colours import SMALL, paint
from support import command, read_csv, result, state

import uda
from uda import UdaError
from uda.review.session import Session

TIMM = "test_resnet"
OWN = SMALL | {"backbone": "timm", "backbone.name": TIMM, "backbone.weights": "weights.pt"}
OWN |= {"dataset.image_size": 32, "estimate": False}
TRAINED = {"method": "dann", "trainer.max_steps": 4, "dataset.batch_size": 4}


@pytest.fixture(autouse=True)
def project():
    paint("source"), paint("target", count=30, tint=15)
    write_weights(0)


def write_weights(seed):
    torch.manual_seed(seed)
    torch.save(timm.create_model(TIMM).state_dict(), "weights.pt")


def adapt(source="source", **settings):
    return uda.adapt(source, "target", settings=OWN | settings)


def assert_predicts_as(checkpoint, folder):
    stored, found = read_csv(Path(folder, "predictions.csv")), uda.predict(checkpoint, "target")
    for row, one in zip(stored, found, strict=True):
        assert one.prediction == row["prediction"]
        assert one.confidence == pytest.approx(float(row["confidence"]), abs=1e-4)


@pytest.mark.parametrize("method", [{}, TRAINED])
def test_every_command_takes_a_run_that_kept_its_head(method):
    run = adapt(run_dir="run", save_model=False, **method)
    assert run.checkpoint.name == "last.ckpt" and len(list(run.checkpoint.parent.iterdir())) == 1
    assert all(name.startswith("head.") for name in state("run", "last"))
    assert_predicts_as("run", "run")
    command("evaluate", "checkpoint=run", "images=target")
    command("embed", "checkpoint=run/checkpoints/model.ckpt", "images=target")
    assert adapt("run", run_dir="update").result["classes"] == run.result["classes"]
    command("export", "checkpoint=run", "output=alone.ckpt")
    assert adapt(run_dir="run", **method).skipped
    Path("weights.pt").unlink()
    for checkpoint in ("alone.ckpt", "run/checkpoints/model.ckpt"):
        assert_predicts_as(checkpoint, "run")
        assert str(Path.cwd()).encode() not in Path(checkpoint).read_bytes()


def test_other_weights_are_refused():
    adapt(run_dir="run", save_model=False)
    write_weights(1)
    with pytest.raises(UdaError, match="not those that this run began with"):
        uda.load("run")


def test_each_round_of_the_page_borrows_from_the_first_run_wherever_the_project_goes():
    session = Session(adapt(runs_root="project/runs").folder)
    first = session.run
    for number in range(3):
        row = session.data["questions"][number]
        session.teach({row: session.data["paths"][row].split("/")[0]})
        session = session.save()
    session.close()
    last = session.run.path
    assert not session.run.model.exists() and result(last)["title"] == "recipe"
    assert session.run.last.stat().st_size < first.model.stat().st_size / 5
    shutil.move("project", "moved")
    Path("weights.pt").rename("aside.pt")
    assert_predicts_as(moved := Path("moved/runs", last.name), moved)
    shutil.rmtree(Path("moved/runs", first.path.name))
    with pytest.raises(UdaError, match=f"would import or download {TIMM}"):
        uda.load(moved)
    Path("aside.pt").rename("weights.pt")
    assert_predicts_as(moved, moved)


def test_a_lost_model_is_not_taken_for_the_last_step():
    adapt(run_dir="run", **TRAINED).checkpoint.unlink()
    with pytest.raises(UdaError, match="model.ckpt is not a file"):
        uda.load("run")


@pytest.mark.parametrize(
    ("method", "lose"), [(TRAINED, Path.unlink), ({}, lambda file: file.write_text("damaged"))]
)
def test_a_lost_head_is_made_again(method, lose):
    lose(adapt(run_dir="run", save_model=False, **method).checkpoint)
    assert not adapt(run_dir="run", save_model=False, **method).skipped
    assert_predicts_as("run", "run")


def test_a_kill_just_after_the_result_leaves_the_head_and_not_the_last_step(monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr("uda.runs.folder.RunFolder.put_head_in_place", lambda _: None)
        adapt(run_dir="run", save_model=False, **TRAINED)
    assert uda.load("run").saved.stored["only_predicts"]
    assert adapt(run_dir="run", save_model=False, **TRAINED).skipped
    assert all(name.startswith("head.") for name in state("run", "last"))


def test_a_run_whose_weights_file_is_gone_is_still_checked():
    folder = adapt(run_dir="run").folder
    Path("weights.pt").unlink()
    session = Session(folder)
    session.check({session.answers.listed[0]: session.data["classes"][0]})
    session.close()
    assert "weights.pt is not a file" in session.state()["problem"]
    assert len(session.state()["checks"]) == 1
