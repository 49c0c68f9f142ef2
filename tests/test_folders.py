"""Folders as other tools export them, and what a run says that it read."""

import os
import shutil
from pathlib import Path

import pytest
from support import CLASSES, adapt, arguments, command, write_images

import uda
from uda import UdaError
from uda.data import read_domain


def tree(root, *folders, count=2):
    for number, folder in enumerate(folders):
        write_images(Path(root, folder), count, seed=number)
    return root


def folders_of(domain):
    return sorted({os.path.relpath(Path(sample.path).parent) for sample in domain.samples})


@pytest.mark.parametrize(
    "names",
    [
        ("train", "valid", "test"),
        ("Training", "val", "seg_test"),
        ("cars_train", "dev_v2", "test1"),
    ],
)
def test_split_folders_are_no_classes(names):
    tree("x", *(f"{split}/{name}" for split in names for name in "ab"))
    taken = {"source": names[:2], "target": names, "target_test": names[2:]}
    for role, splits in taken.items():
        domain = read_domain("x", f"dataset.{role}")
        assert folders_of(domain) == sorted(f"x/{s}/{name}" for s in splits for name in "ab")
        assert set(domain.labels) == {"a", "b"}
    assert len(read_domain("x", "dataset.source", split="all")) == 12
    assert folders_of(read_domain("x", split=names[1])) == [f"x/{names[1]}/{n}" for n in "ab"]
    with pytest.raises(UdaError, match="split=dev: .* has"):
        read_domain("x", split="dev")


@pytest.mark.parametrize(
    "names", [("bus", "train"), ("invalid", "unlabeled", "valid"), ("test_neg", "test_pos")]
)
def test_a_class_may_be_named_like_a_split(names):
    assert sorted(set(read_domain(tree("x", *names), "dataset.source").labels)) == list(names)


@pytest.mark.parametrize("layout", ["w/{0}/{1}", "{0}/{0}/{1}", "{0}/{1}/images"])
def test_a_score_takes_the_test_split_however_it_is_wrapped(layout):
    tree("x", *(layout.format(split, name) for split in ("train", "test") for name in "ab"))
    domain = read_domain("x", role="evaluate")
    assert domain.labels == list("aabb") and all("test" in f for f in folders_of(domain))


def test_a_stray_folder_beside_train_is_no_class():
    assert read_domain(tree("x", "train/a", "train/b", "samples"), "source").labels == list("aabb")


def test_each_split_may_hold_its_own_table():
    for split in ("train", "valid", "test"):
        tree("x", split)
        Path(f"x/{split}/_classes.csv").write_text("filename, a, b\n00.png, 1, 0\n01.png, 0, 1\n")
    assert read_domain("x", "dataset.source").labels == ["a", "b", "a", "b"]


def test_nested_classes_say_their_level_and_a_setting_takes_the_other(caplog):
    tree("x", "desk/keyboard", "desk/mug", "outdoor/bike", count=1)
    assert read_domain("x", "dataset.source").labels == ["desk", "desk", "outdoor"]
    assert "first level of folders (desk, outdoor)" in caplog.text
    assert "dataset.class_level=last" in caplog.text
    for level in ("last", 2):
        assert read_domain("x", class_level=level).labels == ["keyboard", "mug", "bike"]


def test_links_that_loop_multiply_nothing():
    tree("top/x", *(names := "abcdefg"), count=1)
    tree("top", "beside", "outside")
    for name in names:
        Path(f"top/x/{name}/up").symlink_to("../..")
        for other in names:
            Path(f"top/x/{name}/{other}").symlink_to(f"../{other}")
    assert read_domain("top/x").labels == list(names)
    for name in "hi":
        Path(f"top/x/{name}").symlink_to("../outside")
    assert read_domain("top/x").labels == [*names, *"hhii"], "these links do not loop"


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"exclude": "*_mask.png"}, 4),
        ({"exclude": ["masks", "**/*_mask.*"]}, 2),
        ({"exclude": "[masks,*_mask.*]"}, 2),
        ({"include": "a/masks/*"}, 1),
        ({"include": "a", "exclude": "**/masks/**"}, 2),
    ],
)
def test_patterns(options, count):
    tree("x", "a", "a/masks", "b", "b/masks", count=1)
    for name in "ab":
        shutil.copy(f"x/{name}/00.png", f"x/{name}/00_mask.png")
    assert len(read_domain("x", **options)) == count
    with pytest.raises(UdaError, match="patterns leave no image"):
        read_domain("x", include="nothing")


def test_masks_are_warned_of_and_left_out_everywhere(own_domains, caplog):
    for file in list(own_domains.rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem}_mask"))
    adapt(own_domains, trainer__max_steps=1)
    assert "30 files of source look like masks" in caplog.text
    caplog.clear()
    run = adapt(own_domains, trainer__max_steps=1, dataset__exclude="*_mask.png")
    assert "masks" not in caplog.text
    images = f"images={own_domains / 'target'}"
    outcome = command("predict", f"checkpoint={run.folder}", images, "exclude=*_mask.png")
    assert "Wrote 21 predictions" in outcome.out
    assert uda.evaluate(run.folder, own_domains / "target", exclude="*_mask.*")["images"] == 21


def test_check_says_what_was_read_and_warns_with_no_network_and_no_run():
    tree("x", "train/mug", "train/mugs", "test/mug")
    shutil.copy("x/train/mug/00.png", "x/train/mugs/copy.png")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty"}
    settings = "dataset.target_test=x/train", "cache_dir=cache"
    _, out, err = command("check", "x", "x/test/mug", *settings, **offline)
    assert "Source x: 5 images in 2 classes" in out and "mug (2), mugs (3)" in out
    assert "splits taken: train; left out: test" in out
    assert "Target mug: 2 images, unlabelled" in out
    assert "the same image is in two classes" in err
    assert "The target_test is the source" in err
    assert "under 5 images" in err and "'mug' and 'mugs'" in err
    assert not Path("runs").exists()
    one = command("check", "x/test", "x/train", "cache_dir=cache", expect=1)
    assert "mug (2)" in one.out and "a model of one class" in one.err


def test_a_run_says_what_it_read_before_it_trains(domains):
    err = command(*arguments(domains), "trainer.max_steps=1").err
    counts = ", ".join(f"{name} (10)" for name in CLASSES)
    assert err.index(counts) < err.index("Target target: 21 images") < err.index("Training in")


@pytest.mark.parametrize("size", [100_000_000, 6000])
def test_a_batch_past_the_limit_is_refused(domains, size):
    with pytest.raises(UdaError, match=f"dataset.batch_size={size}"):
        adapt(domains, dataset__batch_size=size, dataset__image_size=224)
