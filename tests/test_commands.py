"""The command line: help, paths, and mistakes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from support import arguments, assert_same_run, command, read_csv, result
from torchvision import models

from uda import UdaError
from uda.networks import Backbone
from uda.runs.config.compose import GROUPS, choices


@pytest.mark.parametrize("args", [["--help"], ["train", "--help"]])
def test_help_lists_the_choices_without_importing_torch(args):
    call = [sys.executable, "-X", "importtime", "-m", "uda", *args]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for group in GROUPS for name in choices(group))
    assert "torch" not in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("trian", "Choose from adapt, review"),
        ("train method=rsad", "method=rsad is not one of aad, atdoc, bsp, cdan, dan, dann"),
        ("train -m method=dann,rsad", "method=rsad is not one of"),
        ("train method.entropy_wieght=1", "Did you mean method.entropy_weight?"),
        ("train method=dann method.sphere=true", "method=dann has"),
        ("train +method.nope=1", "method.nope is not a setting"),
        ("train +dataset.nope=1", "dataset.nope is not a setting"),
        ("train +trainer.nope=1", "trainer.nope is not a setting"),
        ("train trainer.gradient_clip=1", "Did you mean trainer.gradient_clip_val?"),
        ("train trainer.accelerator=tpu", "'cuda' or 'mps'"),
        ("train method.schedule=stages", "'per_epoch' or 'staged'"),
        ("train method.lr=-1", "method.lr=-1: input should be greater than 0"),
        ("train method.sphere=maybe", "valid boolean"),
        ("train method=drmea method.rank=99", "choose 1 to 31"),
        ("train selection=target_accuracy", "'last', 'source_validation_accuracy'"),
        ("train selection=source_validation_accuracy", "dataset.holdout=0.1"),
        ("train seed=x", "seed=x: input should be a valid integer"),
        ("train seed=0,1", "Add -m"),
        ("train seed=(", "Cannot parse"),
        ("train seed=${nope}", "nope"),
        ("train rsda", "Expected SETTING=VALUE"),
        ("train trainer.max_epochs=0", "trainer.max_epochs=0"),
        ("train trainer.precision=8", "'bf16-mixed'"),
        ("train trainer.num_nodes=2", "torchrun or Slurm"),
        ("train task=A-W", "has only digits-blended"),
        ("train dataset=office31 task=A-X", "is not one of A-D, A-W"),
        ("train dataset=custom", "Set dataset.source"),
        ("train dataset=custom dataset.source=nowhere", "nowhere does not exist"),
        ("train dataset=custom dataset.source=.", "lies inside the dataset"),
        ("train dataset=custom dataset.source=empty", "No images in"),
        ("train backbone=timm", "backbone.name=..."),
        ("train backbone=torchvision backbone.name=resnet51", "resnet50"),
        ("train backbone=python backbone.name=no.Such", "Cannot import no.Such"),
        ("train backbone.weights=none.pt", "none.pt is not a file"),
        ("train backbone.weights=file.txt", "not a state dict"),
        ("train ckpt_path=file.txt", "damaged, or was not written by uda"),
        ("train runs_root=file.txt", "Cannot write"),
        ("train -m runs_root=file.txt", "file.txt"),
        ("train cache_dir=file.txt", "Cannot write"),
        ("predict images=.", "checkpoint needs a value"),
        ("predict checkpoint=file.txt images=.", "not written by uda"),
        ("predict checkpoint=a images=file.txt output=file.txt", "is also an input"),
        ("predict ckpt=a", "The settings are checkpoint=, images="),
        ("export checkpoint=a output=model.bin", "must end in .onnx"),
        ("report nowhere", "is not a folder"),
        ("report .", "No finished run"),
    ],
)
def test_a_mistake_gets_a_short_error(args, message, tmp_path):
    Path("file.txt").write_text("hello")
    Path("empty").mkdir()
    error = command(*args.split(), expect=1, XDG_CACHE_HOME=str(tmp_path / ".cache")).err
    assert message in error
    assert len(error.partition("error: ")[2].splitlines()) <= 3
    assert "executing job" not in error


@pytest.mark.parametrize(
    "name",
    ["données 写真", "My Photos (1)", "a,b=[c]", 'it\'s "${x}" 100%', "back\\slash", "\udcff"],
)
def test_any_characters_in_paths(domains, tmp_path, name):
    home = Path(shutil.copytree(domains, tmp_path / name))
    places = f"runs_root={home}/runs", f"cache_dir={home}/cache"
    command(*arguments(home, "source_only"), "-m", *places, "trainer.max_steps=1")
    (run,) = (home / "runs").glob("custom*")
    command("predict", f"checkpoint={run}", f"images={home}/target", f"output={home}/out.csv")
    assert read_csv(home / "out.csv")[0]["path"] == f"{home}/target/ant/ant00.png"


def test_a_path_may_come_quoted(domains, tmp_path):
    command(*arguments(domains), "run_dir='my run, (1)'", "trainer.max_steps=1")
    assert result("my run, (1)")["steps"] == 1


def test_a_run_says_its_result_and_nothing_else_and_its_config_repeats_it(domains, tmp_path):
    relative = Path(os.path.relpath(domains))
    outcome = command(*arguments(relative), "run_dir=run")
    lines = [line for line in outcome.err.splitlines() if line[:1].strip() and "%|" not in line]
    assert lines == [
        "Source source: 30 images in 3 classes",
        "Target target: 21 images in 3 classes",
        f"Training in {tmp_path}/run",
    ]
    assert "target accuracy: 100.0% overall, 100.0% per-class mean" in outcome.out
    assert f"files: {tmp_path}/run" in outcome.out
    assert (
        yaml.safe_load(Path("run/config.yaml").read_text())["dataset"]["source"]
        == f"{domains}/source"
    )
    command("train", "--config-path", "run", "run_dir=again")
    assert_same_run("run", "again")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"run", "again", "cache"}


def test_the_demo_needs_no_arguments(tmp_path):
    command("train", "trainer.max_steps=3", "cache_dir=cache")
    (run,) = tmp_path.glob("runs/demo_*")
    assert (result(run)["method"], len(result(run)["per_class_accuracy"])) == ("rsda", 10)


def test_weights_that_cannot_be_had_are_never_replaced_silently(monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "torch")

    def refuse(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", refuse)
    with pytest.raises(UdaError, match="IMAGENET1K_V1.*backbone.weights=FILE"):
        Backbone.create("torchvision", "resnet18.IMAGENET1K_V1")
    torch.save((local := models.resnet18()).state_dict(), "local.pth")
    backbone = Backbone.create("torchvision", "resnet18", weights="local.pth", image_size=32)
    assert backbone.width == 512
    assert backbone.network.conv1.weight.equal(local.conv1.weight)
