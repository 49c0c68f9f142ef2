"""The one record of answers, as the page and the files share it."""

import json
import os
import shutil
from pathlib import Path

import colours
import pytest
import yaml
from colours import paint, write_table
from support import command, read_csv, result

import uda
from uda.review.server import application
from uda.review.session import Session


@pytest.fixture
def session():
    paint("source"), paint("target", count=30, tint=15)
    return Session(colours.run(run_dir="run").folder)


def truth(session, rows):
    return {row: session.data["paths"][row].split("/")[0] for row in rows}


def listed(run="run"):
    return [(row["path"], Path(row["path"]).parent.name) for row in read_csv(f"{run}/audit.csv")]


def audit_of(run="run"):
    return json.loads(Path(run, "audit.json").read_text())


def test_skips_in_the_page_do_not_vanish(session):
    rows = session.data["audit"]
    session.check(truth(session, rows[:20]) | dict.fromkeys(rows[20:60], ""), 60)
    assert (audit_of()["skipped"], result("run")["verdict"]) == (40, "check")
    assert uda.audit("run")["skipped"] == 40


def test_the_page_adds_to_an_audit_from_a_file_and_keeps_its_precision(session):
    uda.audit("run", write_table("a.csv", listed()[:80]), precision=0.99)
    session.check(truth(session, session.data["audit"][:30]), 30)
    assert (audit_of()["answers"], audit_of()["accept"]["precision"]) == (80, 0.99)


def test_undoing_every_answer_leaves_nothing_measured(session):
    before = result("run")
    ids = session.check(truth(session, session.data["audit"][:30]), 30)
    assert result("run")["verdict"] == "reliable"
    session.undo(ids)
    assert result("run") == before and "Accuracy: <b>100% by the labels" in session.page()
    assert not any(row["label"] for row in read_csv("run/audit.csv"))


def test_classes_that_a_table_would_change_score_alike_in_the_page_and_the_file():
    names = {"red": "3.0", "green": "[1]", "blue": "blue"}
    paint("source"), paint("target", tint=15)
    for old, new in names.items():
        Path("source", old).rename(Path("source", new))
    session = Session(colours.run(run_dir="run").folder)
    given = truth(session, session.data["audit"][:30])
    session.check({row: names[name] for row, name in given.items()}, 30)
    shutil.copy("run/audit.csv", "copy.csv")
    Path("excel.csv").write_bytes(Path("copy.csv").read_bytes().replace(b",3.0", b",3"))
    assert audit_of()["accuracy"] == 1
    assert [uda.audit("run", file)["accuracy"] for file in ("copy.csv", "excel.csv")] == [1, 1]
    taught = colours.run(dataset__target_labelled="copy.csv")
    assert taught.result["classes"] == ["3.0", "[1]", "blue"]


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_click_keeps_what_was_typed_into_the_file_meanwhile(session, separator):
    rows = listed()
    lines = [("path", "label"), *rows[:50], *((path, "") for path, _ in rows[50:])]
    Path("run/audit.csv").write_text("".join(separator.join(line) + "\n" for line in lines))
    first = session.data["audit"][0]
    session.check({first: "unknown"}, 60)
    assert (uda.audit("run")["answers"], audit_of()["new_accuracy"]) == (50, 49 / 50)


def test_teaching_a_checks_answers_takes_the_newest(session):
    rows = session.data["audit"][:10]
    session.check(dict.fromkeys(rows, "red"), 10)
    session.teach({rows[0]: "blue"})
    assert session.save(with_checks=True).taught == dict.fromkeys(rows, "red") | {rows[0]: "blue"}


def test_an_old_review_file_teaches_the_newest_answer(session):
    row = session.data["questions"][0]
    path = read_csv("run/review.csv")[0]["path"]
    Path("run/review.csv").write_text(f"path;label\n{path};red\n")
    session.teach({row: "blue"})
    assert Session(colours.run(dataset__target_labelled="run/review.csv").folder).taught == {
        row: "blue"
    }


def test_saving_keeps_a_half_done_check_and_the_skips(session):
    skipped, answered = session.data["questions"][:2]
    session.check(checks := truth(session, session.data["audit"][:12]), 30)
    session.teach({skipped: ""} | truth(session, [answered]))
    saved = session.save()
    assert (saved.state()["checks"], saved.state()["size"]) == (checks, 30)
    assert skipped not in saved.data["questions"]


def test_a_later_audit_of_the_first_run_measures_the_saved_one(session):
    session.teach(truth(session, session.data["questions"][:2]))
    saved = session.save().run.path
    uda.audit("run", write_table("a.csv", listed()[:60]))
    assert (result(saved)["verdict"], audit_of(saved)["answers"]) == ("reliable", 30)


def test_unknown_is_asked_again_of_an_image_that_goes_to_a_new_class():
    paint("source"), paint("target", ["red", "green", "blue", "white"], count=20, tint=15)
    session = Session(colours.run(run_dir="run").folder)
    checks = truth(session, session.data["audit"][:26])
    session.check({row: name.replace("white", "unknown") for row, name in checks.items()})
    session.teach(
        {r: n for r, n in truth(session, session.data["questions"]).items() if n == "white"}
    )
    kept = session.save().state()["checks"]
    assert kept == {row: name for row, name in checks.items() if name != "white"} != checks


def test_a_stale_tab_cannot_take_away_another_tabs_correction(session):
    stale = session.teach({0: "red"})
    session.teach({0: "blue"})
    session.teach({0: ""})
    assert session.state()["answers"] == {0: "blue"}
    session.remove({0: "red"}), session.undo(stale)
    assert session.state()["answers"] == {0: "blue"}
    removal = session.remove({0: "blue"})
    assert session.state()["answers"] == {}
    session.undo(removal)
    assert session.state()["answers"] == {0: "blue"}


def test_an_answer_that_arrives_after_a_save_goes_to_the_saved_run(session):
    client = application(session, "token").test_client()

    def post(action, **more):
        return client.post("/token/", json={"action": action, "run": session.data["run"], **more})

    post("teach", changes={0: "blue"}), post("save")
    assert "That is kept" in post("teach", changes={1: "green"}).json["error"]
    assert '"answers": {"1": "green"}' in client.get("/token/").text


def test_every_use_of_the_untaught_model_names_the_saved_one(session):
    session.teach({0: "blue"})
    saved = session.save().run.path
    Session(Path("run")).teach({1: "blue"})  # As under latest=false.
    for args in (
        ("predict", "checkpoint=run", "images=target"),
        ("predict", "checkpoint=run/checkpoints/model.ckpt", "images=target"),
        ("export", "checkpoint=run", "output=model.pt2"),
        ("adapt", "run", "target", *colours.settings()),
        ("audit", "run"),
    ):
        assert saved.name in command(*args).err, args
    shutil.rmtree(saved)
    assert "has not had" not in command("audit", "run").err


def test_a_saved_run_is_taught_and_saved_in_a_project_that_has_moved(tmp_path, monkeypatch):
    Path("old").mkdir(), monkeypatch.chdir("old")
    paint("source"), paint("target", tint=15)
    first = Session(colours.run().folder)
    first.teach({0: "blue"})
    (second := first.save()).close()
    second.wait_until_ready(), monkeypatch.chdir(tmp_path), os.rename("old", "new")
    moved = Session(tmp_path / "new/runs" / second.run.path.name)
    moved.teach({1: "blue"})
    third = moved.save()
    assert third.taught == {0: "blue", 1: "blue"} and third.run.path.parent == tmp_path / "new/runs"
    assert not Path("old").exists()


def test_other_images_of_the_same_name_are_not_taken_for_a_moved_source(tmp_path):
    paint("far/source"), paint("target", tint=15)
    folder = colours.run("far/source").folder
    shutil.rmtree("far"), paint("source", seed=1)
    (session := Session(folder)).teach({0: "blue"})
    with pytest.raises(uda.UdaError, match="those of the same names near it are others"):
        session.save()


def test_a_run_that_has_moved_alone_saves_beside_itself(tmp_path):
    paint("source"), paint("target", tint=15)
    (session := Session(Path(shutil.move(colours.run().folder, "archive/run")))).teach({0: "blue"})
    assert session.save().run.path.parent == tmp_path / "archive"


@pytest.mark.parametrize("trainer", [{"devices": 2}, {"accelerator": "gpu", "devices": [3]}])
def test_a_run_from_other_devices_is_saved_on_this_machine(session, trainer):
    session.close()
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["trainer"] |= trainer
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    (again := Session(Path("run"))).teach({0: "blue"})
    assert again.save().taught == {0: "blue"}


def test_half_a_line_from_a_kill_costs_no_other_answer(session):
    session.teach({0: "blue"})
    with open("run/answers.jsonl", "a") as file:
        file.write('{"id": "12", "time": "20')
    session.teach({1: "red"})
    session.close()
    assert Session(Path("run")).state()["answers"] == {0: "blue", 1: "red"}
