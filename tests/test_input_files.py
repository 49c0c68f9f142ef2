"""Images that are odd, damaged, edited or gone."""

import os
import random
import shutil
from pathlib import Path

import colours
import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    TINY,
    adapt,
    arguments,
    assert_same_weights,
    command,
    read_csv,
    write_images,
)

import uda
from uda import UdaError
from uda.data import Sample, read_domain
from uda.methods import Method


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


def delete_an_image_at_step_2():
    report = Method.report

    def deleting(self, values, step):
        report(self, values, step)
        if step == 2:
            Path("data/target/ant/ant00.png").unlink(missing_ok=True)

    Method.report = deleting


def predictions(run):
    rows = read_csv(run.folder / "predictions.csv")
    return {os.path.basename(row.pop("path")): row for row in rows}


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


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_deleted_mid_run_is_named(own_domains, workers):
    args = *arguments(own_domains), "cache_limit_gb=0", f"dataset.num_workers={workers}"
    error = command(*args, before=delete_an_image_at_step_2, expect=1).err
    assert "ant00.png: No such file or directory. Restore it" in error


def test_an_image_deleted_after_it_was_cached_costs_only_its_picture(own_domains):
    args = *arguments(own_domains), "run_dir=run", "report=true"
    outcome = command(*args, before=delete_an_image_at_step_2)
    assert "shows no picture" in outcome.err and len(read_csv("run/predictions.csv")) == 21


def test_litter_and_a_looping_link_change_nothing(own_domains):
    source = own_domains / "source"
    clean = read_domain(source)
    for folder in (".ipynb_checkpoints", "__MACOSX/ant", "ant/.ipynb_checkpoints"):
        write_images(source / folder, 1)
    for name in (".DS_Store", "ant/._a.jpg", "ant/Thumbs.db"):
        (source / name).write_text("litter")
    (source / "ant/loop").symlink_to(source)
    assert read_domain(source) == clean


def test_all_unreadable_files_and_mismatches_are_named_at_once(own_domains, caplog):
    write_images(own_domains / "target/dog", 1, suffix=".jpg", prefix="half")
    half = own_domains / "target/dog/half00.jpg"
    half.write_bytes(half.read_bytes()[:-30])
    (own_domains / "source/ant/empty.png").touch()
    (own_domains / "target/ant/text.jpg").write_text("hello")
    with pytest.raises(
        UdaError, match="(?s)empty.png: an empty file.*text.jpg: not an image.*half00"
    ):
        adapt(own_domains, dataset__num_workers=1)
    assert "the source lacks: dog" in caplog.text
    assert not Path("runs").exists()
    run = adapt(own_domains, dataset__num_workers=1, dataset__skip_unreadable=True)
    assert "Left out 3 unreadable images" in caplog.text
    assert len(predictions(run)) == 21
    assert_same_weights(
        run.folder, adapt(own_domains, dataset__skip_unreadable=True, run_dir="x").folder
    )


def test_images_in_both_domains_are_warned_of(own_domains, caplog):
    shutil.copy(own_domains / "source/ant/ant00.png", own_domains / "target/ant/copy.png")
    adapt(own_domains, "source_only", trainer__max_steps=1)
    assert "1 target images are in the source too" in caplog.text


def test_a_list_without_labels_is_predicted_in_input_order(domains, tmp_path):
    paths = random.Random(0).sample(sorted(map(str, (domains / "target").rglob("*.png"))), 21)
    (tmp_path / "list.txt").write_text("\n".join(paths))
    run = adapt(domains, "rsda", tmp_path / "list.txt")
    rows = read_csv(run.folder / "predictions.csv")
    assert list(rows[0]) == ["path", "prediction", "confidence", "trust"]
    assert [(row["path"], row["prediction"]) for row in rows] == [
        (p, Path(p).parent.name) for p in paths
    ]
    assert run.result["target_accuracy"] is run.result["per_class_accuracy"] is None


def test_a_nested_folder_whose_names_are_no_classes_is_unlabelled(domains, tmp_path):
    write_images(tmp_path / "camera/2024/june", 4, seed=2)
    assert adapt(domains, "dann", tmp_path / "camera").result["target_accuracy"] is None


def test_classes_match_by_name(own_domains, caplog):
    for file in (own_domains / "target/bee").iterdir():
        file.unlink()
    (own_domains / "target/cat").rename(own_domains / "target/Cat")
    write_images(own_domains / "target/dog", 2, seed=2)
    run = adapt(own_domains, "source_only")
    assert run.result["per_class_accuracy"] == {"ant": 1, "cat": 1}
    assert run.result["target_mean_class_accuracy"] == 1
    assert "the source lacks: dog" in caplog.text
    assert "has no image of bee" in caplog.text
    assert len(predictions(run)) == 16


def test_nothing_is_written_into_a_dataset(own_domains):
    def listing():
        return {path: path.stat().st_mtime_ns for path in own_domains.rglob("*")}

    before = listing()
    adapt(own_domains, backbone__frozen=True)
    assert listing() == before
    with pytest.raises(UdaError, match="lies inside the dataset"):
        adapt(own_domains, cache_dir=own_domains / "source/cache")
