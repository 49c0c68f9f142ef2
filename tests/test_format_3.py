"""What the release of format 3 stored. Never regenerate it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from format_3 import COUNTS, HALF_WAY, IDENTIFIED, QUICK, write_counts, write_format_3_domains
from support import ROOT, command, read_csv, result
from test_format import assert_predicts, contents

import uda
from uda.review.session import Session

STORED = ROOT / "tests/fixtures/format_3"
SAVED = next((STORED / "runs").glob("custom_*")).name


@pytest.fixture(autouse=True)
def project(tmp_path):
    write_format_3_domains(tmp_path)
    shutil.copytree(STORED / "runs", "runs")


@pytest.fixture
def in_place():
    """As if it had been made here. Otherwise the project has moved from /data."""
    for file in Path("runs").glob("*/*"):
        if file.suffix in (".csv", ".json", ".yaml"):
            file.write_bytes(file.read_bytes().replace(b"/data/", f"{Path.cwd()}/".encode()))


@pytest.mark.parametrize("name", IDENTIFIED)
def test_a_command_has_the_identity_and_the_folder_that_it_had(name):
    then = json.loads((STORED / "identities.json").read_text())[name]
    folder = Path(re.search("files: (.*)", command(*IDENTIFIED[name], "runs_root=new").out)[1])
    expected = then["identity"] | {"format_version": 4}
    if expected["method"] == "recipe":  # It now predicts otherwise.
        expected["recipe"] = 4
    else:
        assert folder.name == then["folder"]
    assert json.loads((folder / "identity.json").read_text()) == expected


@pytest.mark.parametrize("name", HALF_WAY)
def test_a_half_finished_run_resumes(name):
    shutil.copytree(STORED / "half" / name, "old")
    assert "Resuming" in command(*HALF_WAY[name], "run_dir=old").err
    losses = (
        [float(row["loss/total"]) for row in read_csv(table) if row["loss/total"]]
        for table in ("old/metrics.csv", STORED / f"half/{name}_unbroken.csv")
    )
    assert next(losses) == pytest.approx(next(losses), rel=0.01, abs=0.01)


def test_a_sound_audit_still_certifies_and_the_run_is_left_as_it_is(in_place):
    before = contents("runs/first")
    out = command(*QUICK, "run_dir=runs/first").out
    assert "finished earlier" in out and "Verdict: reliable" in out and "(92% to 100%)" in out
    assert contents("runs/first") == before
    assert_predicts("runs/first", "runs/first/predictions.csv")


def test_a_taught_run_is_skipped_by_its_run_dir_and_says_that_the_recipe_has_changed(in_place):
    before = contents(run := f"runs/{SAVED}")
    said = command("train", "--config-path", run, f"run_dir={run}")
    assert "finished earlier" in said.out and said.err.count("would give another result") == 1
    assert before.items() <= contents(run).items()


@pytest.mark.parametrize("name", [SAVED, "update"])
def test_a_false_certificate_does_not_survive(in_place, name):
    run = Path("runs", name)
    assert result(run)["verdict"] == "reliable" and uda.Run(run).result["verdict"] == "check"
    command("predict", f"checkpoint={run}", "images=target")
    assert "accept" not in read_csv("predictions.csv")[0]
    typed = read_csv(run / "audit.csv")
    assert uda.audit(run)["verdict"] == result(run)["verdict"] == "check"
    assert read_csv(run / "audit.csv") == typed


def test_an_update_whose_ancestor_is_gone_is_not_certified(in_place):
    shutil.rmtree(Path("runs", SAVED))
    assert "needs an update on fresh images" in command("audit", "runs/update").out
    assert result("runs/update")["verdict"] == "check"


def test_a_run_opens_with_all_its_answers_and_hands_them_on_in_a_moved_project(tmp_path):
    session = Session(tmp_path / "runs" / SAVED)
    state = session.state()
    assert (len(session.taught), state["answers"], state["size"]) == (60, {53: "bee", 104: ""}, 60)
    assert len(state["checks"]) == 32 and state["checks"][75] == ""
    saved = session.save()
    assert len(saved.taught) == 61 and saved.run.path.parent == tmp_path / "runs"
    assert session.answers.record.answers.items() <= saved.answers.record.answers.items()


def test_an_update_of_an_old_model_knows_what_that_was_taught(in_place):
    command("adapt", f"runs/{SAVED}", "target", *QUICK[3:], "run_dir=new")
    taught = {row["path"] for row in read_csv("runs/first/audit.csv")[:60]}
    assert (listed := read_csv("new/audit.csv")) and not taught & {row["path"] for row in listed}


def test_a_run_and_a_model_on_counts_go_on_reading_them_as_histograms():
    write_counts(), shutil.copytree(STORED / "counts", "counts")
    said = command(*COUNTS)
    assert "finished earlier" in said.out and "roots of their shares" in said.err
    assert "now read differently" in said.err
    stored = [float(row["confidence"]) for row in read_csv("counts/predictions.csv")]
    again = [one.confidence for one in uda.predict("counts", "target.npz")]
    assert again == pytest.approx(stored, abs=1e-4)
    assert "roots of their shares" in command("check", "counts", "target.npz").out
    assert "roots" not in command("check", "source.npz", "target.npz").out
