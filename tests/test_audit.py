"""Measuring a finished run on random answers."""

import json
import shutil
from pathlib import Path

import pytest
from colours import paint, run, write_table
from support import ROOT, command, read_csv, result

import uda


@pytest.fixture
def listed():
    """The rows of a run's audit.csv, each with its true class."""
    paint("source"), paint("target", count=30, tint=15)
    rows = read_csv(run(run_dir="run").folder / "audit.csv")
    assert list(rows[0]) == ["path", "label"] and not any(row["label"] for row in rows)
    return [(row["path"], Path(row["path"]).parent.name) for row in rows]


def test_right_answers_prove_a_run_and_wrong_ones_condemn_it(listed):
    write_table("run/audit.csv", [*listed[:45], *((path, "") for path, _ in listed[45:])])
    out = command("audit", "run", "precision=0.8").out
    found = json.loads(Path("run/audit.json").read_text())
    assert (found["answers"], found["accuracy"], result("run")["verdict"]) == (45, 1, "reliable")
    # 45 of 90 are right. With 6 wrong in all, a sample would miss them all in 1.3% of audits.
    assert found["accuracy_interval"] == pytest.approx([85 / 90, 1])
    assert "Verdict: reliable" in out and found["accept"]["coverage"] == 1
    wrong = write_table("wrong.csv", [(path, "unknown") for path, _ in listed[:20]])
    assert uda.audit("run", wrong)["accuracy"] == 0 and result("run")["verdict"] == "unreliable"


def test_the_order_of_the_answers_file_does_not_matter_and_skipped_rows_widen_it(listed):
    whole = uda.audit("run", write_table("a.csv", listed[:40]))
    assert uda.audit("run", write_table("b.csv", sorted(listed[:40]))) == whole
    skipping = uda.audit("run", write_table("c.csv", listed[:80:2]))
    assert skipping["skipped"] == 39 and skipping["verdict"] == "check"
    assert skipping["accuracy_interval"][0] < 0.6 < whole["accuracy_interval"][0]


def test_one_answer_gives_a_wide_interval_and_none_changes_nothing(listed):
    before = result("run")
    assert uda.audit("run")["answers"] == 0 and result("run") == before
    low, high = uda.audit("run", write_table("one.csv", listed[:1]))["accuracy_interval"]
    assert low < 0.1 and high == 1


def test_audit_answers_teach_the_next_round_and_never_score_it(listed):
    first, second = write_table("a.csv", listed[:5]), write_table("b.csv", listed[5:10])
    folder = run(dataset__target_labelled=[first, second]).folder
    paths = [row["path"] for row in read_csv(folder / "audit.csv")]
    assert sorted(paths) == sorted(path for path, _ in listed[10:])
    assert paths != [path for path, _ in listed[10:]]
    with pytest.raises(uda.UdaError, match="a.csv, line 2: the run was taught"):
        uda.audit(folder, first)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("source/red/red00.png", "red"), "line 3: .* not in this run's audit.csv"),
        ((1, "grene"), "line 3: grene is not a class. The nearest is green"),
        ((0, "unknown"), "line 3: .* two different answers"),
    ],
)
def test_a_faulty_answer_is_refused_by_its_line(listed, row, message):
    path = listed[row[0]][0] if isinstance(row[0], int) else row[0]
    with pytest.raises(uda.UdaError, match=message):
        uda.audit("run", write_table("a.csv", [listed[0], (path, row[1])]))
    assert not Path("run/audit.json").exists()


def test_edited_predictions_are_not_measured(listed):
    table = Path("run/predictions.csv")
    table.write_text(table.read_text().replace(",red,", ",blue,", 1))
    with pytest.raises(uda.UdaError, match="not as the run wrote it"):
        uda.audit("run")


@pytest.mark.parametrize("fixture", ["format_1", "format_2_release/best"])
def test_a_run_of_an_earlier_format_draws_its_sample_when_first_asked(fixture):
    shutil.copytree(ROOT / "tests/fixtures" / fixture, "old")
    assert uda.audit("old")["answers"] == 0
    rows = [(row["path"], Path(row["path"]).parent.name) for row in read_csv("old/audit.csv")]
    found = uda.audit("old", write_table("a.csv", rows))
    assert found["accuracy_interval"] == pytest.approx([result("old")["target_accuracy"]] * 2)
