"""A run of the recipe: its default, its verdict, its suspects, and what it reads and keeps."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from colours import KNOWN, RECIPES, TRAINED, paint, predictions, run, settings, write_table
from forked_ranks import fork_ranks
from huggingface_hub import snapshot_download
from support import command, read_csv, result
from test_deployment import assert_onnx_agrees

import uda
from uda.inference.export import export
from uda.methods import SelfTraining
from uda.networks.backbones.hugging_face import TEXT_FILES
from uda.networks.backbones.weights import PINNED
from uda.networks.calibration import Calibration
from uda.recipe import learning

SIGLIP = "google/siglip-base-patch16-224"


@pytest.fixture(autouse=True)
def colours():
    paint("source")
    paint("target", tint=15)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_muddled_target_needs_checking_and_says_how_to_measure_it(recipe):
    assert run(recipe=recipe).result["target_accuracy"] == 1
    muddled = run(paint("a", noise=250, count=20), paint("b", noise=250, seed=1), recipe).result
    assert muddled["target_accuracy"] < 0.8 and muddled["verdict"] == "check"
    assert "audit" in " ".join(muddled["verdict_reasons"])


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_model_repeats_the_run_alone_in_onnx_and_as_a_method(recipe):
    finished = run(target=paint("hard", noise=60), recipe=recipe)
    rows, model = read_csv(finished.folder / "predictions.csv"), uda.load(finished.checkpoint)
    again = list(model.predict("hard", top_k=3))
    assert [row["prediction"] for row in rows] == [p.prediction for p in again]
    confidence = [float(row["confidence"]) for row in rows]
    assert confidence == pytest.approx([p.confidence for p in again], abs=1e-3)
    export(model, "model.onnx")
    assert_onnx_agrees("model.onnx", again)
    images = torch.randn(2, 3, *[model.preprocessing.size] * 2)
    method = SelfTraining.load_from_checkpoint(finished.checkpoint).eval()
    torch.testing.assert_close(method(images).softmax(dim=1), model(images))


def test_a_committee_of_three_saves_two_and_consults_one():
    third = {"library": "python", "name": "tiny.Plain", "image_size": 8, "saved": False}
    consulting = run(recipe="best", backbone__others=[third])
    saving = run(recipe="best", backbone__others=[third | {"saved": True}])
    for finished, members in ((consulting, 2), (saving, 3)):
        model = uda.load(finished.folder)
        assert len(model.backbone.members) == members and len(model.statistics) == 3
        own = [name for name, _ in predictions(finished.folder).values()]
        assert [p.prediction for p in model.predict("target")] == own


def test_a_setting_of_training_trains_and_the_result_is_judged_all_the_same():
    told = run(**TRAINED).result
    assert (told["method"], told["steps"], told["target_accuracy"]) == ("self_training", 40, 1)
    assert "Teaching it ten answers" in told["verdict_reasons"][1]


def test_the_one_command_ends_on_its_verdict_and_says_it_again():
    out = command("adapt", "source", "target", "run_dir=run", *settings()).out
    closing = out[out.index("Classes:") :]
    assert closing.startswith("Classes: blue, green, red\n")
    assert f"Verdict: {result('run')['verdict']}" in closing and Path("run/report.html").exists()
    assert command("adapt", "source", "target", "run_dir=run", *settings()).out.endswith(closing)
    assert "uda adapt SOURCE TARGET" in command("adapt", "source", expect=1).err


def test_with_no_estimate_it_cannot_tell():
    finished = run(estimate=False)
    assert (finished.result["estimated_accuracy"], finished.result["verdict"]) == (None, "check")
    assert "estimate=true" in " ".join(finished.result["verdict_reasons"])
    assert read_csv(finished.folder / "review.csv")


def test_a_backbone_is_not_its_own_second_opinion():
    told = run(second_opinion__name="tiny.Quarters").result
    assert (told["estimated_accuracy"], told["verdict"]) == (None, "check")


def test_wrong_source_labels_come_first_in_suspects_and_are_counted():
    wrong = {"source/red/red00.png": "blue", "source/green/green03.png": "red"}
    for path, name in wrong.items():
        os.rename(path, Path("source", name, Path(path).name))
    out = command("adapt", "source", "target", "run_dir=run", *settings()).out
    first = {
        Path(r["path"]).name: (r["label"], r["suggestion"])
        for r in read_csv("run/suspects.csv")[:2]
    }
    assert first == {"red00.png": ("blue", "red"), "green03.png": ("red", "green")}
    assert "look wrong: 2," in out and result("run")["target_accuracy"] == 1


def test_an_update_keeps_what_was_taught():
    paint("target", ["yellow"], tint=15)
    given = write_table(
        "answers.csv", [(f"target/yellow/yellow0{n}.png", "blue") for n in range(3)]
    )
    taught = run(dataset__target_labelled=given)
    updated = run(taught.checkpoint, paint("next", [*KNOWN, "yellow"], tint=5, seed=3))
    found = predictions(updated.folder)
    assert {found[name][0] for name in found if name.startswith("yellow")} == {"blue"}


def test_a_fall_back_is_told_without_the_estimate_too():
    out = command(
        "adapt",
        "source",
        "target",
        *settings("best"),
        "estimate=false",
        "report=false",
        "run_dir=run",
        before=find_harm,
    ).out
    assert result("run")["fell_back"] and "the model is source only" in out


def find_harm():
    learning.looks_harmful = lambda opinions: True


def test_class_names_need_no_network_beside_a_file_of_weights():
    paint("plain", count=4, noise=4)
    files = ["model.safetensors", *TEXT_FILES]
    copied = snapshot_download(SIGLIP, revision=PINNED[SIGLIP], allow_patterns=files)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(Path("no_hub").absolute())}
    names = "dataset.classes=[red,green,blue]", "dataset.prompt=a plain {} square", "estimate=false"
    own = "backbone=siglip_base", f"backbone.weights={copied}/model.safetensors", "cache_dir=cache"
    call = (
        sys.executable,
        "-m",
        "uda",
        "adapt",
        "plain",
        *names,
        *own,
        "run_dir=run",
        "report=false",
    )
    subprocess.run(call, env=os.environ | offline, check=True)
    assert result("run")["target_accuracy"] == 1

    stored = torch.load("run/checkpoints/model.ckpt")
    stored["hyper_parameters"]["backbone"]["origin"]["name"] = "someone/siglip"
    torch.save(stored, "theirs.ckpt")
    refusal = command("adapt", "theirs.ckpt", "plain", *names, expect=1).err
    assert "would import or download someone/siglip" in refusal


def test_class_names_stand_in_for_a_source():
    paint("plain", count=4, noise=4)
    Path("classes.txt").write_text("red\ngreen\nblue\n")
    names = "dataset.classes=classes.txt", "dataset.prompt=a plain {} square", "cache_dir=cache"
    command("adapt", "plain", *names, "backbone=siglip_base", "estimate=false", "run_dir=run")
    assert (result("run")["classes"], result("run")["target_accuracy"]) == (
        ["red", "green", "blue"],
        1,
    )
    assert not any(
        "text" in name for name in torch.load("run/checkpoints/model.ckpt")["state_dict"]
    )
    assert "read by SigLIP" in command("adapt", "plain", *names, *settings(), expect=1).err


def go_offline():
    import huggingface_hub.constants

    os.environ["HF_HUB_OFFLINE"], huggingface_hub.constants.HF_HUB_OFFLINE = "1", True


def test_best_names_the_backbone_that_it_cannot_get():
    gone = "backbone.second.library=huggingface", "backbone.second.name=no/such-model"
    own = [setting for setting in settings("best") if not setting.startswith("backbone.second")]
    message = command("adapt", "source", "target", *own, *gone, expect=1, before=go_offline).err
    assert "no/such-model" in message and "backbone.second.weights=FILE" in message


@pytest.mark.parametrize("trained", [False, True])
def test_two_processes_reach_one_result(trained):
    own = [
        setting for setting in settings(trained=trained) if not setting.startswith("trainer.acc")
    ]
    command("adapt", "source", "target", "run_dir=run", "trainer=ddp_cpu", *own, before=fork_ranks)
    assert (result("run")["world_size"], result("run")["target_accuracy"]) == (2, 1)


def test_each_step_imports_only_what_it_needs():
    def imported(*args):
        code = "import sys, atexit; atexit.register(lambda: print('>', *sys.modules))"
        code += "; import uda.__main__"
        out = subprocess.run(
            [sys.executable, "-c", code, *args], capture_output=True, text=True
        ).stdout
        return {"torch", "lightning", "transformers"} & set(out.rpartition(">")[2].split()), out

    args = "source", "target", "experiment=quick", "dataset.image_size=28", "estimate=false"
    args += "cache_dir=cache", "report=false"
    command("adapt", *args, "run_dir=cold")
    assert imported("adapt", *args, "run_dir=warm")[0] == {"torch"}
    assert predictions("warm") == predictions("cold")
    again = [p.confidence for p in uda.predict("warm", "target")]
    assert again == pytest.approx([float(c) for _, c in predictions("warm").values()], abs=1e-3)
    for step, seen in (
        (("adapt", *args, "run_dir=warm"), "finished earlier"),
        (("check", *args), "36 images"),
        (("audit", "warm"), "Nothing is measured yet"),
        (("report", "."), "results.tex"),
    ):
        libraries, out = imported(*step)
        assert not libraries and seen in out


@pytest.mark.parametrize("classes", [2, 3, 40])
def test_a_stored_calibration_gives_probabilities_and_keeps_the_prediction(classes):
    torch.manual_seed(0)
    layer = Calibration(*(9 * torch.randn(shape) for shape in ((5, classes), (classes,), (), ())))
    logits = torch.randn(200, classes)
    probabilities = layer(torch.randn(200, 5), logits)
    assert probabilities.min() >= 0
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(200))
    assert torch.equal(probabilities.argmax(dim=1), logits.argmax(dim=1))
