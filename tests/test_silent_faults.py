"""Situations in which a wrong answer could pass for a right one."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import colours
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import ROOT, TINY, adapt, arguments, command, read_csv, result, write_images
from tiny import Plain

import uda
from uda import UdaError
from uda.data import Sample
from uda.methods import DANN


@pytest.fixture
def painted():
    colours.paint("source"), colours.paint("target", tint=20)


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


def test_a_second_opinion_that_cannot_be_had_stops_the_run_before_it_begins(painted):
    with pytest.raises(UdaError, match="tiny.Gone, named by second_opinion.name"):
        colours.run(second_opinion__name="tiny.Gone", run_dir="run")
    assert not Path("run").exists()


@pytest.mark.parametrize("frozen", [True, False])
def test_an_image_edited_during_a_run_leaves_the_cache_true(own_domains, frozen, monkeypatch):
    how, square = {"backbone__frozen": frozen, "trainer__max_steps": 4}, Sample.square
    clean = adapt(own_domains, cache_dir="other", run_dir="clean", **how)
    original = (file := own_domains / "target/ant/ant00.png").read_bytes()

    def editing(sample, side):
        if sample.path == str(file):
            write_images(file.parent, 1, colour=2, prefix="ant")
        return square(sample, side)

    with monkeypatch.context() as patch, pytest.raises(UdaError, match="ant00.png changed"):
        patch.setattr(Sample, "square", editing)
        adapt(own_domains, **how)
    file.write_bytes(original)
    assert colours.predictions(adapt(own_domains, **how).folder) == colours.predictions(
        clean.folder
    )


def test_one_array_or_tensor_is_one_image(domains):
    model, path = uda.load(adapt(domains).folder), domains / "target/bee/bee00.png"
    (expected,), array = model.predict(path), np.array(Image.open(path))
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    for image in (array, tensor, tensor / 255):
        assert [p[1:] for p in model.predict(image)] == [expected[1:]]
    assert [len(list(model.predict(x))) for x in (array[..., 0], np.stack([array] * 5))] == [1, 5]
    with pytest.raises(UdaError, match="12 channels"):
        model.predict(tensor.numpy())


def draw_strips(root, seed):
    """The class is which end is bright."""
    rng = np.random.default_rng(seed)
    for name, end in (("left", slice(0, 3)), ("right", slice(-3, None))):
        Path(root, name).mkdir(parents=True)
        for number in range(12):
            pixels = rng.integers(0, 40, (8, 160, 3), np.uint8)
            pixels[:, end] = 255
            Image.fromarray(pixels).save(Path(root, name, f"{number}.png"))
    return root


@pytest.mark.parametrize("frozen", [True, False])
def test_by_default_the_ends_of_an_image_are_seen_and_nothing_is_mirrored(frozen, caplog):
    pair = draw_strips("a", 0), draw_strips("b", 1)
    settings = {k: v for k, v in TINY.items() if k not in ("dataset.crop", "dataset.flip")}
    settings |= {"backbone.frozen": frozen, "dataset.image_size": 32, "backbone.pretrained": True}
    settings |= {"estimate": False, "trainer.max_epochs": 10}

    def run(**more):
        return uda.adapt(*pair, method="source_only", backbone="python", settings=settings | more)

    assert run().result["target_accuracy"] == 1 and "source's own" not in caplog.text
    hidden = run(**{"dataset.crop": "center", "dataset.holdout": 0.5}).result
    assert "of the source's own images" in caplog.text and "own" in hidden["verdict_reasons"][-1]


@pytest.mark.parametrize("place", ["run/review.csv", "downloaded.csv"])
def test_answers_follow_their_images_when_the_old_folder_is_refilled(painted, place):
    first = colours.run(run_dir="runs/run")
    Path("run").symlink_to("runs/run")
    red = [row["path"] for row in read_csv("run/review.csv") if "/red/" in row["path"]][:2]
    colours.write_table(place, [(path, "red") for path in red])
    expected = colours.run(dataset__target_labelled=place, run_dir="expected")
    os.rename("target", "moved")
    shutil.copytree("moved/blue", "target/red")
    for file in list(Path("target/red").iterdir()):
        file.rename(file.with_name(file.name.replace("blue", "red")))
    again = colours.run(target="moved", dataset__target_labelled=place, run_dir="expected")
    assert again.skipped and again.folder == expected.folder
    with pytest.raises(UdaError, match="line 2: .* no longer the image that was asked about"):
        colours.run(dataset__target_labelled=place)
    assert colours.run(target="moved", run_dir="runs/run").skipped
    assert all("/moved/" in row["path"] for row in read_csv(first.folder / "predictions.csv"))


def other_weights():
    build = Plain.__init__

    def changed(self):
        build(self)
        self[0].weight.data *= 1.01

    Plain.__init__ = changed


def test_a_run_does_not_resume_over_other_weights(domains):
    args = *arguments(domains), "backbone.frozen=true", "backbone.name=tiny.Plain", "run_dir=run"
    command(*args)
    Path("run/result.json").unlink()
    assert (
        "not those that this run began with" in command(*args, before=other_weights, expect=1).err
    )
    assert "Resuming" in command(*args).err


def test_a_task_name_that_is_not_the_datas_is_refused(domains):
    with pytest.raises(UdaError, match="task=studio-art: dataset=custom has only source-target"):
        adapt(domains, task="studio-art")


def test_the_users_config_wins_over_a_shipped_one_and_says_so(domains):
    Path("mine/method").mkdir(parents=True)
    Path("mine/method/dann.yaml").write_text("defaults: [source_only, _self_]\nname: mine")
    args = [argument for argument in arguments(domains, "dann") if "discriminator" not in argument]
    assert "takes the place of" in command(*args, "--config-dir", "mine", "run_dir=run").err
    assert result("run")["method"] == "mine"


def test_the_cache_keeps_to_its_limit_and_evicts_what_is_idle(domains):
    def shards():
        return {file: file.stat().st_size for file in Path("cache/features").rglob("*.shard")}

    how = {"backbone__frozen": True, "trainer__max_steps": 1}
    unlimited = adapt(domains, "source_only", run_dir="a", **how)
    first = shards()
    limit = 1.5 * sum(first.values())
    adapt(domains, "source_only", seed=1, cache_limit_gb=limit / 1e9, **how)
    assert sum(shards().values()) <= limit and len(shards().keys() - first.keys()) == len(first)
    shutil.rmtree("cache")
    without = adapt(domains, "source_only", run_dir="b", cache_limit_gb=0, **how)
    assert not shards()
    assert colours.predictions(without.folder) == colours.predictions(unlimited.folder)


def test_all_the_metadata_of_an_int8_export_is_json(domains):
    run = adapt(domains, "source_only", backbone__name="tiny.Mixer", trainer__max_steps=1)
    command("export", f"checkpoint={run.folder}", "int8=true")
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert {key: json.loads(v) for key, v in metadata.items()}["classes"] == ["ant", "bee", "cat"]


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))


def test_a_calibrated_program_moves_between_devices_and_a_full_disk_is_an_error():
    args = "export", f"checkpoint={ROOT / 'tests/fixtures/format_2_release/best'}", "output=m.pt2"
    assert "Cannot write" in command(*args, before=fill_the_disk, expect=1).err
    command(*args)
    program = torch.export.load("m.pt2").module().to("meta")
    assert program(torch.zeros(3, 3, 18, 18, device="meta")).shape == (3, 3)
