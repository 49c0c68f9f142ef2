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
    assert found["new_accuracy_interval"] == result("run")["estimated_accuracy_range"]
    assert found["new_accuracy_interval"] == pytest.approx([(0.025 / 3) ** (1 / 30), 1])
    assert "Verdict: reliable" in out and found["accept"]["coverage"] == 1
    wrong = write_table("wrong.csv", [(path, "unknown") for path, _ in listed[:20]])
    assert uda.audit("run", wrong)["new_accuracy"] == 25 / 45, "the newest answers hold"
    assert result("run")["verdict"] == "unreliable"


def test_skipped_rows_widen_the_interval_until_they_are_answered_in_any_order(listed):
    skipping = uda.audit("run", write_table("a.csv", listed[:80:2]))
    assert skipping["skipped"] == 39 and skipping["verdict"] == "check"
    whole = uda.audit("run", write_table("b.csv", sorted(listed[1:80:2])))
    assert (whole["answers"], whole["skipped"], whole["verdict"]) == (80, 0, "reliable")
    assert skipping["accuracy_interval"][0] < 0.6 < whole["accuracy_interval"][0]


def test_one_answer_gives_a_wide_interval_and_none_changes_nothing(listed):
    before = result("run")
    assert uda.audit("run")["answers"] == 0 and result("run") == before
    low, high = uda.audit("run", write_table("one.csv", listed[:1]))["accuracy_interval"]
    assert low < 0.1 and high == 1


def paths_in(table):
    return [row["path"] for row in read_csv(table)]


def test_audit_answers_teach_the_next_round_whose_audit_goes_on_after_them(listed):
    first, second = write_table("a.csv", listed[:5]), write_table("b.csv", listed[5:10])
    folder = run(dataset__target_labelled=[first, second]).folder
    assert paths_in(folder / "audit.csv") == [path for path, _ in listed[10:30]]
    with pytest.raises(uda.UdaError, match="a.csv, line 2: the run was taught"):
        uda.audit(folder, first)
    found = uda.audit(folder, write_table("c.csv", listed[10:30]))
    assert (found["answers"], found["skipped"], found["left"]) == (20, 0, 0)


def test_teaching_an_audits_mistakes_uses_up_its_right_answers_too(listed):
    uda.audit("run", write_table("a.csv", listed[:20]))
    folder = run(dataset__target_labelled=write_table("b.csv", listed[2:8:3])).folder
    assert paths_in(folder / "audit.csv") == [path for path, _ in listed[20:30]]
    assert uda.audit(folder)["answers"] == 0


def test_the_review_never_asks_about_the_first_third_which_then_measures_the_taught_run(listed):
    asked = paths_in("run/review.csv")
    assert len(asked) == 60 and not {path for path, _ in listed[:30]} & set(asked)
    uda.audit("run", write_table("a.csv", listed[:60]))
    write_table("run/review.csv", [(path, Path(path).parent.name) for path in asked[:10]])
    taught = run(dataset__target_labelled="run/review.csv")
    assert (taught.result["verdict"], uda.audit(taught.folder)["answers"]) == ("reliable", 30)


def test_an_image_that_is_picked_out_to_teach_counts_as_a_skip(listed):
    folder = run(dataset__target_labelled=write_table("a.csv", listed[3:30:3])).folder
    found = uda.audit(
        folder, write_table("b.csv", [r for r in listed[:30] if r not in listed[3::3]])
    )
    assert (found["answers"], found["skipped"], found["verdict"]) == (21, 9, "check")


@pytest.mark.parametrize("how", ["an update", "a lone model", "the source"])
def test_no_audit_draws_what_the_model_or_an_ancestor_learnt_from(listed, how):
    audited = {path for path, _ in listed[:20]}
    if how == "the source":
        for path, name in listed[:20]:
            shutil.copy(path, Path("source", name, f"also-{Path(path).name}"))
        later = run()
    else:
        taught = run(dataset__target_labelled=write_table("a.csv", listed[:20]))
        model = taught.folder if how == "an update" else shutil.move(taught.checkpoint, "m.ckpt")
        later = run(run(model).checkpoint)
    assert len(drawn := paths_in(later.folder / "audit.csv")) >= 10 and not audited & set(drawn)
    with pytest.raises(uda.UdaError, match="the run was taught"):
        uda.audit(later.folder, write_table("b.csv", listed[:20]))


def test_an_audits_mistakes_in_the_source_count_as_skips():
    paint("source", count=60, noise=100), paint("target", count=40, noise=100, seed=1)
    for row in read_csv(run().folder / "predictions.csv"):
        if (name := Path(row["path"]).parent.name) != row["prediction"]:
            shutil.copy(row["path"], Path("source", name, f"also-{Path(row['path']).name}"))
    folder = run().folder
    rows = [(path, Path(path).parent.name) for path in paths_in(folder / "audit.csv")]
    found = uda.audit(folder, write_table("a.csv", rows))
    assert found["new_accuracy"] > 0.9 and found["skipped"] > 15 and found["verdict"] == "check"


def test_teaching_an_audit_of_mistakes_alone_uses_up_the_rows_between_them(listed):
    write_table("run/audit.csv", listed[2:12:3])
    folder = run(dataset__target_labelled="run/audit.csv").folder
    assert paths_in(folder / "audit.csv") == [path for path, _ in listed[12:30]]


def test_an_old_copy_does_not_bring_back_a_corrected_answer(listed):
    copy = write_table("copy.csv", [(listed[0][0], "unknown"), *listed[1:30]])
    assert uda.audit("run", copy)["new_accuracy"] == 29 / 30
    write_table("run/audit.csv", listed[:30])
    assert "you have since corrected" in command("audit", "run", f"answers={copy}").err
    assert result("run")["estimated_accuracy"] == 1
    assert run(dataset__target_labelled=copy, follows="run").result["target_accuracy"] == 1


def test_the_forms_restore_a_lost_record(listed):
    before = uda.audit("run", write_table("a.csv", listed[:30]))
    Path("run/answers.jsonl").unlink()
    assert uda.audit("run") == before


def test_taught_images_say_nothing_of_new_ones():
    paint("source"), paint("target", count=60, noise=110, tint=15)
    asked = paths_in(run(run_dir="first").folder / "review.csv")
    rest = [path for path in paths_in("first/audit.csv")[60:] if path not in asked]
    given = [(path, Path(path).parent.name) for path in [*asked, *rest][:120]]
    folder = run(dataset__target_labelled=write_table("a.csv", given)).folder
    rows = [(path, Path(path).parent.name) for path in paths_in(folder / "audit.csv")]
    found = uda.audit(folder, write_table("b.csv", rows))
    fresh = uda.evaluate(folder, paint("fresh", count=150, noise=110, tint=15, seed=1))["accuracy"]
    assert found["accuracy"] > 0.85 > fresh and result(folder)["verdict"] != "reliable"
    low, high = result(folder)["estimated_accuracy_range"]
    assert low < fresh < high and found["accept"]["min_confidence"] is None


def test_only_an_audit_makes_a_run_reliable(listed):
    told = run(recipe="best").result
    assert (told["target_accuracy"], told["verdict"]) == (1, "check")
    assert told["estimated_accuracy"] is told["estimated_accuracy_range"] is None


def test_an_audit_with_no_image_left_says_so(listed):
    folder = run(dataset__target_labelled=write_table("a.csv", listed[:30])).folder
    assert "needs an update on fresh images" in command("audit", folder).out
    fresh = run(folder, paint("fresh", count=30, tint=15, seed=1)).folder
    assert len(paths_in(fresh / "audit.csv")) == 90


def test_a_small_target_is_told_that_it_can_get_no_rule():
    paint("source"), paint("target", tint=15)
    rows = [(p, Path(p).parent.name) for p in paths_in(run(run_dir="run").folder / "audit.csv")]
    out = command("audit", "run", f"answers={write_table('a.csv', rows)}").out
    assert "can get none" in out and "at least 59 answers" in out


def test_a_run_that_is_made_again_keeps_its_audit(listed):
    before = uda.audit("run", write_table("a.csv", [(path, "unknown") for path, _ in listed[:30]]))
    Path("run/checkpoints/model.ckpt").unlink()
    assert run(run_dir="run").result["verdict"] == "unreliable" and uda.audit("run") == before


def test_an_answer_about_an_image_that_has_changed_is_named_kept_and_not_scored(listed):
    write_table("run/audit.csv", listed[:10])
    shutil.copy("source/red/red00.png", listed[3][0])
    assert "line 5: " in (said := command("audit", "run").err) and "has changed since" in said
    assert json.loads(Path("run/audit.json").read_text())["answers"] == 9
    assert read_csv("run/audit.csv")[3]["label"] == listed[3][1]


def test_a_slip_in_the_runs_own_file_is_named_and_costs_no_other_answer(listed):
    write_table("run/audit.csv", [*listed[:5], (listed[5][0], "grene"), *listed[6:10]])
    assert "line 7: grene is not a class" in command("audit", "run", expect=1).err
    assert result("run")["estimated_accuracy"] == 1
    write_table("run/audit.csv", listed[:10])
    assert uda.audit("run")["answers"] == 10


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
