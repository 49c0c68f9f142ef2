"""A run that is asked for again: moved, damaged, stopped or over other weights."""

import os
import shutil
import signal
from pathlib import Path

import colours
import pytest
from support import (
    adapt,
    arguments,
    assert_same_run,
    command,
    read_csv,
    result,
)
from tiny import Plain

import uda
from uda import UdaError
from uda.methods import SourceOnly


@pytest.fixture
def painted():
    colours.paint("source")
    colours.paint("target", tint=20)


def other_weights():
    build = Plain.__init__

    def changed(self):
        build(self)
        self[0].weight.data *= 1.01

    Plain.__init__ = changed


def terminate_the_comparison():
    step = SourceOnly.training_step

    def terminating(self, batch):
        if self.global_step == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, batch)

    SourceOnly.training_step = terminating


@pytest.mark.parametrize("place", ["run/review.csv", "downloaded.csv"])
def test_answers_follow_their_images_when_the_old_folder_is_refilled(painted, place):
    first = colours.run(run_dir="runs/run")
    Path("run").symlink_to("runs/run")
    red = [row["path"] for row in read_csv("run/review.csv") if "/red/" in row["path"]][:2]
    colours.write_table(place, [(path, "red") for path in red])
    expected = colours.run(dataset__target_labelled=place, run_dir="expected")
    os.rename("target", "moved")
    shutil.copytree("moved/blue", "target/red")
    for file in list(Path("target/red").iterdir()):
        file.rename(file.with_name(file.name.replace("blue", "red")))
    again = colours.run(target="moved", dataset__target_labelled=place, run_dir="expected")
    assert again.skipped and again.folder == expected.folder
    with pytest.raises(UdaError, match="line 2: .* no longer the image that was asked about"):
        colours.run(dataset__target_labelled=place)
    assert colours.run(target="moved", run_dir="runs/run").skipped
    assert all("/moved/" in row["path"] for row in read_csv(first.folder / "predictions.csv"))


def test_a_run_does_not_resume_over_other_weights(domains):
    args = *arguments(domains), "backbone.frozen=true", "backbone.name=tiny.Plain", "run_dir=run"
    command(*args)
    Path("run/result.json").unlink()
    assert (
        "not those that this run began with" in command(*args, before=other_weights, expect=1).err
    )
    assert "Resuming" in command(*args).err


@pytest.mark.parametrize(
    "output",
    ["run/checkpoints/model.ckpt", "run/checkpoints/last.ckpt", "run/result.json", "link.csv"],
)
@pytest.mark.parametrize("checkpoint", ["run", "run/checkpoints/model.ckpt"])
def test_no_output_overwrites_a_run(domains, checkpoint, output):
    adapt(domains, run_dir="run", trainer__max_steps=1)
    Path("link.csv").symlink_to("run/checkpoints/last.ckpt")
    before = Path(output).read_bytes()
    args = f"checkpoint={checkpoint}", f"images={domains / 'target'}", f"output={output}"
    assert "Name another" in command("predict", *args, expect=1).err
    assert Path(output).read_bytes() == before


@pytest.mark.parametrize("damage", ["deleted", "zeroed", "both checkpoints", "result"])
def test_the_same_command_restores_a_lost_model_and_keeps_the_answers(painted, damage):
    run = colours.run()
    shutil.copytree(run.folder, "whole")
    (review := run.folder / "review.csv").write_text("my answers")
    if damage == "zeroed":
        run.checkpoint.write_bytes(
            (content := run.checkpoint.read_bytes())[:999].ljust(len(content))
        )
    elif damage == "result":
        (run.folder / "result.json").write_text("{")
    else:
        for file in run.checkpoint.parent.glob("model*" if damage == "deleted" else "*"):
            file.unlink()
    assert not colours.run().skipped
    assert_same_run(run.folder, "whole")
    assert review.read_text() == "my answers" and colours.run().skipped


def test_a_run_follows_a_renamed_target(painted):
    command("adapt", "source", "target", *colours.settings(), "run_dir=run")
    before, (first, *_) = colours.predictions("run"), read_csv("run/review.csv")
    Path("run/review.csv").write_text(f"path;label\n{first['path']};red\n")
    os.rename("target", "moved")
    outcome = command("adapt", "source", "moved", *colours.settings(), "run_dir=run")
    assert "finished earlier" in outcome.out and colours.predictions("run") == before
    assert all(Path(row["path"]).exists() for row in read_csv("run/predictions.csv"))
    moved = first["path"].replace("/target/", "/moved/")
    assert Path("run/review.csv").read_text() == f"path;label\n{moved};red\n"
    page = Path("run/report.html").read_text()
    assert Path(moved).name in page and "/target/" not in Path("run/audit.csv").read_text()
    assert len(list(uda.predict("run", "moved"))) == 36


def test_sigterm_in_the_comparison_is_no_success(painted):
    args = "adapt", "source", "target", *colours.settings(trained=True), "run_dir=run"
    command(*args, before=terminate_the_comparison, expect=143)
    assert not Path("run/result.json").exists()
    command(*args)
    assert result("run")["source_only"]["target_accuracy"] == 1


def test_a_stopped_sweep_counts_all_its_jobs_and_names_the_stopped_one(domains):
    args = *arguments(domains), "-m", "seed=range(2)", "method.lr=0.01,0.02"
    out = command(*args, expect=143, TRIPWIRE="SIGTERM loss/total 2").out
    assert "Sweep of 4 jobs: 3 not started, 1 stopped." in out
    assert "stopped: seed=0 method.lr=0.01: The same command resumes it." in out


def test_a_second_opinion_that_cannot_be_had_stops_the_run_before_it_begins(painted):
    with pytest.raises(UdaError, match="tiny.Gone, named by second_opinion.name"):
        colours.run(second_opinion__name="tiny.Gone", run_dir="run")
    assert not Path("run").exists()
