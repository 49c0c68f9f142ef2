"""Scoring a saved model, and class maps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from colours import paint, run, write_table
from support import command

import uda
from uda.evaluation.unknown import unknown_scores
from uda.inference.evaluate import calibration_error


@pytest.fixture(autouse=True)
def colours():
    paint("source")
    paint("target", tint=15)


def test_the_scores_of_a_model_on_images_of_which_four_are_misfiled():
    checkpoint = run().checkpoint
    for file in sorted(Path("target/red").iterdir())[:4]:
        shutil.move(file, "target/blue")
    paint("target", ["white"], count=2)
    out = command("evaluate", f"checkpoint={checkpoint}", "images=target").out
    scores = json.loads(Path("evaluation.json").read_text())
    assert scores == uda.evaluate(checkpoint, "target")
    assert (scores["images"], scores["images_not_scored"]) == (36, 2)
    assert scores["confusion_matrix"] == [[12, 0, 4], [0, 12, 0], [0, 0, 8]]
    assert (scores["accuracy"], scores["majority_accuracy"]) == (32 / 36, 16 / 36)
    assert scores["accuracy_interval"] == pytest.approx([0.7469, 0.9559], abs=1e-4)
    assert scores["mean_class_accuracy"] == pytest.approx(2.75 / 3)
    assert scores["per_class"]["red"] == {"images": 8, "accuracy": 1, "precision": 8 / 12}
    assert "88.9% of 36 images" in out
    with pytest.raises(uda.UdaError, match="No image of red has a class of the model"):
        uda.evaluate(checkpoint, "target/red")


def test_calibration_error_and_h_score_of_known_values():
    confidence, is_right = np.array([1, 0.92, 0.65, 0.65]), np.array([1, 0, 1, 1])
    assert calibration_error(confidence, is_right) == pytest.approx((0.46 + 0.35) / 2, abs=1e-5)
    confusion = np.array([[4, 0, 0], [0, 1, 1], [1, 0, 1]])
    scores = unknown_scores(0.25, confusion)
    assert scores == {"h_score": pytest.approx(0.6), "unknown_share": 0.25}


def test_a_class_map_renames_merges_and_leaves_out_in_every_domain():
    paint("source", ["white", "yellow"])
    Path("target/red").rename("target/crimson")
    rows = [("crimson", "warm"), ("red", "warm"), ("yellow", "warm"), ("white", "")]
    finished = run(dataset__class_map=write_table("map.csv", rows, ("from", "to")))
    assert finished.result["per_class_accuracy"] == {"blue": 1, "green": 1, "warm": 1}
    assert finished.result["classes"] == ["blue", "green", "warm"]
    assert uda.evaluate(finished.checkpoint, "target", class_map="map.csv")["images"] == 36


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "from,to\nred,a\ngrean,b\n",
            "line 3: no domain has the class grean. The nearest is green",
        ),
        ("from,to\nred,a\n\nred,b\n", "line 4: red is mapped on line 2 too"),
        ("red,a\n", "must start with the header from,to"),
        ("from,to\nred\n", "line 2: write from,to"),
        ("from,to\nred,\ngreen,\nblue,\n", "leaves out every image of source"),
    ],
)
def test_a_faulty_class_map_is_refused_by_its_line(text, message):
    Path("map.csv").write_text(text)
    with pytest.raises(uda.UdaError, match=message):
        run(dataset__class_map="map.csv")
    assert not Path("runs").exists()


def test_a_class_map_from_a_spreadsheet_is_the_same_map():
    Path("clean.csv").write_text("from,to\nred,warm\n")
    Path("saved.csv").write_bytes('\ufeffsep=;\r\nFrom;To;\r\n"red"; warm ;\r\n;;\r\n'.encode())
    assert run(dataset__class_map="clean.csv").folder == run(dataset__class_map="saved.csv").folder
