"""The estimate, the verdict and the calibrated confidence."""

import os
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from colours import RECIPES, paint, predictions, run, settings
from forked_ranks import fork_ranks
from support import command, read_csv, result
from test_deployment import assert_onnx_agrees

import uda
from uda.evaluation import assessment
from uda.evaluation.estimate import Estimate, estimate
from uda.evaluation.verdict import Findings, judge
from uda.inference.export import export
from uda.networks.calibration import Calibration, fit_calibration

NONE = torch.zeros(0)


@pytest.fixture(autouse=True)
def colours():
    paint("source")
    paint("target", tint=15)


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_easy_target_is_reliable_and_a_muddled_one_is_not(recipe):
    easy = run(recipe=recipe).result
    assert (easy["verdict"], easy["target_accuracy"]) == ("reliable", 1)
    low, high = easy["estimated_accuracy_range"]
    assert 0.8 < low <= easy["estimated_accuracy"] <= high <= 1
    muddled = run(paint("a", noise=250, count=20), paint("b", noise=250, seed=1), recipe).result
    assert muddled["target_accuracy"] < 0.8
    assert muddled["verdict"] != "reliable"
    assert muddled["estimated_accuracy"] < easy["estimated_accuracy"] - 0.1


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_confidence_is_the_models_own_and_averages_to_the_estimate(recipe):
    finished = run(target=paint("hard", noise=60), recipe=recipe)
    rows, model = read_csv(finished.folder / "predictions.csv"), uda.load(finished.checkpoint)
    again = list(model.predict("hard", top_k=3))
    assert [row["prediction"] for row in rows] == [p.prediction for p in again]
    confidence = [float(row["confidence"]) for row in rows]
    assert confidence == pytest.approx([p.confidence for p in again], abs=1e-3)
    mean = sum(confidence) / len(confidence)
    assert mean == pytest.approx(finished.result["estimated_accuracy"], abs=0.02)
    export(model, "model.onnx")
    assert_onnx_agrees("model.onnx", again)


def test_the_one_command_ends_on_its_verdict_and_says_it_again():
    out = command("adapt", "source", "target", "run_dir=run", *settings()).out
    closing = out[out.index("Classes:") :]
    assert closing.startswith("Classes: blue, green, red\n")
    assert re.search(r"Estimated accuracy: \d+%, likely between \d+% and \d+%", closing)
    assert "Verdict: reliable" in closing and "Next: use the predictions" in closing
    assert "Verdict: <span>reliable" in Path("run/report.html").read_text()
    assert command("adapt", "source", "target", "run_dir=run", *settings()).out.endswith(closing)
    assert "uda adapt SOURCE TARGET" in command("adapt", "source", expect=1).err


def test_with_no_estimate_it_cannot_tell():
    finished, reason = run(estimate=False), "estimate=true"
    told = finished.result
    assert (told["estimated_accuracy"], told["verdict"]) == (None, "check")
    assert "cannot tell" in told["verdict_reasons"][0] and reason in told["verdict_reasons"][0]
    assert read_csv(finished.folder / "review.csv")


def go_offline():
    import huggingface_hub.constants

    os.environ["HF_HUB_OFFLINE"], huggingface_hub.constants.HF_HUB_OFFLINE = "1", True


def test_best_names_the_backbone_that_it_cannot_get():
    gone = "backbone.second.library=huggingface", "backbone.second.name=no/such-model"
    own = [setting for setting in settings("best") if not setting.startswith("backbone.second")]
    message = command("adapt", "source", "target", *own, *gone, expect=1, before=go_offline).err
    assert "no/such-model" in message and "backbone.second.weights=FILE" in message


def test_a_harmful_adaptation_gives_way_to_source_only(monkeypatch):
    def wrongly(self, views):
        return (label(self, views) + 1) % 3

    label = assessment.Labeller.label
    monkeypatch.setattr(assessment.Labeller, "label", wrongly)
    harm = {"method__target_weight": 20, "method__lr": 0.01}
    assert run(estimate=False, **harm).result["target_accuracy"] < 0.5
    finished = run(**harm)
    assert finished.result["fell_back"] and finished.result["target_accuracy"] > 0.9
    assert finished.result["source_only"]["predictions_changed"] == 0
    assert any("source-only" in reason for reason in finished.result["verdict_reasons"])
    again = [p.prediction for p in uda.predict(finished.checkpoint, "target")]
    assert again == [name for name, _ in predictions(finished.folder).values()]


def test_two_processes_reach_one_verdict():
    own = [setting for setting in settings() if not setting.startswith("trainer.acc")]
    command("adapt", "source", "target", "run_dir=run", "trainer=ddp_cpu", *own, before=fork_ranks)
    assert (result("run")["world_size"], result("run")["verdict"]) == (2, "reliable")


def test_with_no_doubt_about_the_offset_the_range_is_the_binomial_one():
    found = estimate(torch.zeros(100), 0, NONE, NONE)
    assert found[:3] == pytest.approx((0.5, 0.5 - 1.28 * 0.05, 0.5 + 1.28 * 0.05), abs=0.002)


def test_answers_move_and_tighten_the_estimate_by_how_surprising_they_are():
    odds, half = torch.full((1000,), 1.5), (torch.arange(40) % 2).float()
    before = estimate(odds, 0.12, NONE, NONE)
    as_foreseen = estimate(odds, 0.12, torch.zeros(40), half)
    worse = estimate(odds, 0.12, torch.full((40,), 1.5), half)
    assert as_foreseen.accuracy == pytest.approx(before.accuracy, abs=1e-3)
    assert as_foreseen.high - as_foreseen.low < 0.6 * (before.high - before.low)
    assert worse.accuracy < 0.65


@pytest.mark.parametrize(
    ("accuracy", "low", "verdict"),
    [(0.95, 0.9, "reliable"), (0.95, 0.6, "check"), (0.8, 0.79, "check"), (0.4, 0.3, "unreliable")],
)
def test_the_verdict_follows_the_estimate_and_its_low_end(accuracy, low, verdict):
    found = Estimate(accuracy, low, 1.0, torch.full((4,), accuracy))
    predicted, labels = torch.tensor([0, 0, 0, 0]), torch.tensor([0, 1])
    told = judge(Findings(found, 0.5, predicted, labels, NONE, False, 0.0), ["a", "b"])
    assert told["verdict"] == verdict
    assert any("a takes 100% of the predictions, and 50%" in r for r in told["verdict_reasons"])


@pytest.mark.parametrize("classes", [2, 3, 40])
@pytest.mark.parametrize("seed", range(3))
def test_any_calibration_gives_probabilities_and_keeps_the_prediction(classes, seed):
    torch.manual_seed(seed)
    layer = Calibration(*(9 * torch.randn(shape) for shape in ((5, classes), (classes,), (), ())))
    logits = torch.randn(200, classes)
    probabilities = layer(torch.randn(200, 5), logits)
    assert probabilities.min() >= 0
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(200))
    assert torch.equal(probabilities.argmax(dim=1), logits.argmax(dim=1))


def test_a_fitted_calibration_recovers_known_probabilities_on_new_images():
    torch.manual_seed(0)
    features = torch.randn(600, 8)
    scores = F.normalize(features) @ (3 * torch.randn(8, 4))
    logits = 20 * F.one_hot(scores.argmax(dim=1)).float()
    layer = fit_calibration(features[:400], logits[:400], scores[:400].softmax(dim=1))
    found, known = layer(features[400:], logits[400:]), scores[400:].softmax(dim=1)
    torch.testing.assert_close(found.amax(dim=1), known.amax(dim=1), atol=0.04, rtol=0)
