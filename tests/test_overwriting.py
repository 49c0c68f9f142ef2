"""The user's own files and answers, which no command may cost them."""

import shutil
from pathlib import Path

import colours
import pytest
from support import adapt, command

import uda


@pytest.fixture
def run(own_domains):
    return adapt(own_domains, "source_only", run_dir="run", trainer__max_steps=2).folder


@pytest.mark.parametrize("lost", [["result.json"], ["result.json", "checkpoints"]])
def test_answers_outlast_a_lost_result(lost):
    colours.paint("source"), colours.paint("target", tint=20)
    folder = colours.run(run_dir="run").folder
    (folder / "review.csv").write_text("my answers")
    for path in map(folder.joinpath, lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(uda.UdaError, match="seed was 0"):
        colours.run(run_dir="run", seed=1)
    assert not colours.run(run_dir="run").skipped
    assert (folder / "review.csv").read_text() == "my answers"


@pytest.mark.parametrize("name", ["predict", "evaluate"])
def test_a_table_among_the_images_is_not_an_output(run, name):
    (labels := Path("data/target/labels.csv")).write_text(text := "path,label\nant/ant00.png,ant\n")
    args = name, "checkpoint=run", "images=data/target"
    assert "Name another" in command(*args, f"output={labels}", expect=1).err
    assert labels.read_text() == text
    labels.unlink()
    for _ in range(2):  # Its own earlier output may go.
        command(*args, "output=data/target/out.txt")


@pytest.mark.parametrize("name", ["report.html", "diagnostics.pt", "audit.csv"])
def test_a_run_dir_that_holds_a_file_of_a_runs_name_is_refused(domains, name):
    Path("mine").mkdir()
    Path("mine", name).write_text("mine")
    with pytest.raises(uda.UdaError, match=f"{name} would be overwritten"):
        adapt(domains, run_dir="mine", report=True)


@pytest.mark.parametrize(("runs", "name"), [(".", "results.tex"), ("run", "report.html")])
def test_a_report_replaces_only_what_it_wrote(run, runs, name):
    for _ in range(2):
        command("report", runs, "output=paper")
    Path("paper", name).write_text("by hand")
    assert f"{name} is not as uda wrote it" in command("report", runs, "output=paper", expect=1).err
    assert Path("paper", name).read_text() == "by hand"


@pytest.mark.parametrize("runs", [".", "run"])
def test_a_report_is_not_written_into_a_dataset(run, runs):
    assert "inside the dataset" in command("report", runs, "output=data/target/r", expect=1).err
    assert not Path("data/target/r").exists()


def test_a_replaced_file_keeps_its_mode_and_its_link(run):
    (real := Path("real.csv")).touch(0o600)
    Path("link.csv").symlink_to(real)
    command("predict", "checkpoint=run", "images=data/target", "output=link.csv")
    assert Path("link.csv").is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert real.read_text().startswith("path,prediction")
