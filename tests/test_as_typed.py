"""Paths and names on the command line mean what is typed."""

from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import arguments, command, write_images

from uda.commands.parsing.overrides import split_arguments


def values(*arguments):
    """What each job of Hydra's gets."""
    (override,) = OverridesParser.create().parse_overrides(split_arguments([*arguments])[1])
    return list(override.sweep_iterator()) if override.is_sweep_override() else [override.value()]


@pytest.mark.parametrize("name", ["2023_01", "1.10", "007", "1e3", "true", "été (2)", "a=b"])
@pytest.mark.parametrize(
    "key", ["dataset.lists.source.domain", "dataset.lists.target.split", "task", "experiment_name"]
)
def test_a_name_stays_text(key, name):
    assert values(f"{key}={name}") == [name]
    assert list(map(text, values("-m", f"{key}={name},'x,y'"))) == [name, "x,y"]


def text(value):
    return getattr(value, "text", value)


def test_lists_and_homes(monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoë")
    assert values("dataset.source=[/d/josé, a b[1],'c,d',~/e,1.10]") == [
        ["/d/josé", "a b[1]", "c,d", "/home/zoë/e", "1.10"]
    ]
    assert values("dataset.classes=[crème,007,null]") == [["crème", "007", "null"]]
    assert len(values("-m", "dataset.source=[é,b],[c,d]")) == 2
    assert values("-m", "runs_root=~/x") == ["/home/zoë/x"]


def test_a_home_in_a_config_file_holds_the_whole_sweep(domains, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/homely.yaml").write_text("# @package _global_\nruns_root: ~/x\n")
    own = "-m", "--config-dir", "mine", "experiment=homely"
    command(*arguments(domains, "source_only"), *own)
    assert len(list(Path("home/x").glob("*/result.json"))) == 1
    assert list(Path("home/x/.sweeps").iterdir()) and not Path("~").exists()


def test_what_hydra_computes_is_left_to_it():
    assert values("dataset.lists.source.domain=null") == [None]
    assert values("experiment_name=${dataset.name}") == ["${dataset.name}"]
    assert values("-m", "task=choice(a-b,b-a)") == ["a-b", "b-a"]


def test_reading_options_reach_their_domains():
    write_images(Path("josé"), 4)
    rows = ["00.png,čaj,2023_01", "01.png,káva,2023_01", "02.png,čaj,1.10", "03.png,káva,202301"]
    Path("josé/all.csv").write_text("\n".join(["path,label,domain", *rows]), "cp1250")
    domains = "dataset.lists.source.domain=2023_01", "dataset.lists.target.domain=1.10"
    out = command("check", "josé/all.csv", "josé/all.csv", *domains, "dataset.encoding=cp1250").out
    assert "káva (1), čaj (1)" in out and "Target all: 1 image" in out and "read as cp1250" in out


def test_a_wandb_agents_arguments_get_the_hint():
    said = command("train", "--method.lr=0.003", expect=1).err
    assert "Write method.lr=0.003" in said and "${args_no_hyphens}" in said
