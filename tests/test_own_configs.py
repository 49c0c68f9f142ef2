"""Users' classes, config files and slips in them."""

from pathlib import Path

import pytest
from support import TINY, adapt, arguments, command, read_csv, result

import uda
from uda import UdaError
from uda.methods import DANN


class Extended(DANN):
    def __init__(self, backbone, num_classes, *, extra: float = 0.0, **dann):
        super().__init__(backbone, num_classes, **dann)


def test_a_subclass_takes_its_parents_recipe_and_its_config_replays(domains):
    pair, settings = (domains / "source", domains / "target"), TINY | {"backbone.frozen": True}
    parent, own = (
        uda.adapt(*pair, method=method, backbone="python", settings=settings)
        for method in ("dann", Extended)
    )
    assert read_csv(own.folder / "metrics.csv") == read_csv(parent.folder / "metrics.csv")
    assert "finished earlier" in command("train", "--config-path", own.folder).out


def test_a_task_name_that_is_not_the_datas_is_refused(domains):
    with pytest.raises(UdaError, match="task=studio-art: dataset=custom has only source-target"):
        adapt(domains, task="studio-art")


def test_the_users_config_wins_over_a_shipped_one_and_says_so(domains):
    Path("mine/method").mkdir(parents=True)
    Path("mine/method/dann.yaml").write_text("defaults: [source_only, _self_]\nname: mine")
    args = [argument for argument in arguments(domains, "dann") if "discriminator" not in argument]
    assert "takes the place of" in command(*args, "--config-dir", "mine", "run_dir=run").err
    assert result("run")["method"] == "mine"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("dataset.lists.tagret.split", "dataset.lists.target"),
        ("dataset.lists.target_test.spilt", "dataset.lists.target_test.split"),
        ("method.recipes.frozen.max_epoch", "method.recipes.frozen.max_epochs"),
        ("method.recipes.frozn.max_epochs", "method.recipes.frozen"),
    ],
)
def test_a_misspelt_key_is_refused(domains, given, meant):
    assert f"Did you mean {meant}?" in command(*arguments(domains), f"+{given}=1", expect=1).err
