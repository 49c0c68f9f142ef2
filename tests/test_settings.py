"""Settings mean the same through the command, in Python and in a YAML file."""

import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from colours import RECIPES, paint, run, settings
from pydantic import ValidationError
from support import command, result

import uda
from uda import UdaError
from uda.runs.config.compose import adapting_defaults, compose, resolved
from uda.runs.config.settle import settle

QUICK, BEST = RECIPES["quick"], RECIPES["best"] | {"experiment": "best"}
SHORT = {"trainer.max_steps": 2, "dataset.batch_size": 4}
OPINION = {key: value for key, value in QUICK.items() if key.startswith("second_opinion")}
SETS = [
    QUICK,
    RECIPES["best"],
    QUICK | {"seed": 3, "estimate": False},
    QUICK | {"dataset.unknown": True},
    QUICK | {"dataset.crop": "center", "embedding": "float32"},
    QUICK | {"method": "recipe", "compare_with_source_only": False},
    BEST | {"dataset.exclude": "*00.png"},
    BEST | SHORT | {"method": "self_training"},
    BEST | SHORT | {"method": "dann", "method.lr": 0.02},
    QUICK | SHORT | {"method": "self_training", "dataset.holdout": 0.2},
    QUICK | SHORT | {"method": "rsda", "method.schedule": "staged"},
    QUICK | SHORT | {"method": "drmea", "method.widths": [16, 12]},
    QUICK | SHORT | {"method": "cdan", "method.terms.mcc": 1},
    QUICK | SHORT | {"method": "fixmatch"},
    QUICK | SHORT | {"method": "shot", "selection": "cluster_ami"},
    QUICK | SHORT | {"method": "source_only", "trainer.gradient_clip_val": 1},
    QUICK | SHORT | {"method": "rsda", "backbone.name": "tiny.Net", "backbone.frozen": False},
    OPINION | SHORT | {"method": "rsda", "backbone": "small_cnn"},
    OPINION | SHORT | {"method": "dann", "backbone": "small_cnn", "backbone.frozen": True},
    OPINION | {"backbone": "small_cnn"},
]


@pytest.fixture(autouse=True)
def colours():
    paint("source")
    paint("target", tint=15)


def typed(values):
    return [f"{key}={value}" for key, value in ({"cache_dir": "cache"} | values).items()]


def adapted(values):
    out = command("adapt", "source", "target", "report=false", *typed(values)).out
    return Path(re.search("files: (.*)", out)[1])


@pytest.mark.parametrize("values", SETS)
def test_both_doors_give_one_identity(values):
    folder = adapted(values)
    again = uda.adapt("source", "target", settings={"cache_dir": "cache", "report": False} | values)
    assert again.skipped and again.folder == folder


@pytest.mark.parametrize(
    ("given", "experiment"),
    [
        ([], "best"),
        (["seed", "dataset.unknown", "method.lr"], "best"),
        (["backbone.weights"], "best"),
        (["backbone.name", "backbone.second.name"], "best"),
        (["method"], "quick"),
        (["backbone"], "quick"),
        (["backbone.name"], "quick"),
    ],
)
def test_the_default_is_best_unless_a_method_or_a_backbone_is_named(given, experiment):
    assert adapting_defaults(given)["experiment"] == experiment


def test_a_file_of_weights_keeps_both_backbones():
    torch.save({}, "weights.pt")
    shown = command("adapt", "source", "target", "backbone.weights=weights.pt", "--cfg", "job").out
    assert yaml.safe_load(shown)["backbone"]["label"] == "dinov2_siglip"


def test_a_method_trains_an_untrained_network():
    assert not result(adapted(OPINION | SHORT | {"method": "rsda", "backbone": "small_cnn"}))[
        "frozen"
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("method.lr", 0.03),
        ("method.rounds", 3),
        ("trainer.max_epochs", 2),
        ("dataset.batch_size", 128),
        ("dataset.holdout", 0.1),
        ("trainer.gradient_clip_val", 1),
        ("selection", "cluster_ami"),
    ],
)
def test_the_recipe_refuses_a_setting_of_training_however_it_is_given(key, value):
    advice = f"no use for {key}.*add method=self_training experiment=best"
    with pytest.raises(UdaError, match=advice):
        run(recipe="best", **{key: value})
    args = "adapt", "source", "target", *typed(RECIPES["best"])
    assert re.search(advice, command(*args, f"{key}={value}", expect=1).err)
    group, _, name = key.partition(".")
    own = {"defaults": ["best", "_self_"], group: {name: value} if name else value}
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\n" + yaml.safe_dump(own))
    assert re.search(advice, command(*args, "--config-dir", "mine", "experiment=own", expect=1).err)
    assert not Path("runs").exists()


def test_the_advice_trains_on_both_backbones_and_a_stored_recipe_repeats():
    advised = adapted(BEST | SHORT | {"method": "self_training", "method.lr": 0.03})
    assert "backbone.second" in json.loads((advised / "identity.json").read_text())
    command("adapt", "source", "target", *settings("best"), "run_dir=run")
    assert "finished earlier" in command("train", "--config-path", "run", "run_dir=run").out


def test_settled_settings_cannot_change():
    settled = settle(resolved(compose({})))
    for group, name in ((settled, "seed"), (settled.dataset, "holdout"), (settled.method, "name")):
        with pytest.raises(ValidationError, match="frozen"):
            setattr(group, name, 1)


def test_no_new_run_embeds_in_int8():
    with pytest.raises(UdaError, match="embedding=int8 can move the accuracy"):
        run(embedding="int8")
