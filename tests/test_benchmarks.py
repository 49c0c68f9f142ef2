"""Each benchmark on a small tree with its real layout, and each experiment for a step on it."""

import bz2
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from hydra import compose, initialize_config_module
from support import OFFICE31, command, needs_office31, result, write_images

from uda import UdaError
from uda.data.benchmarks import papers
from uda.data.benchmarks.digits import digits
from uda.data.checks import match_classes
from uda.runs.config.compose import choices, resolved
from uda.runs.config.settle import settle
from uda.runs.run import start_or_resume

SMALL = "backbone=python", "backbone.name=tiny.Net", "dataset.image_size=8", "cache_dir=cache"


def write_tree(root, domains, classes, suffix=".jpg"):
    for seed, domain in enumerate(domains):
        for colour, name in enumerate(classes):
            write_images(root / domain / name, 3, colour, seed, suffix)


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmarks")
    office = [f"{domain}/images" for domain in ("amazon", "dslr", "webcam")]
    write_tree(root / "office31", office, ("back_pack", "bike"))
    home = root / "office_home/OfficeHomeDataset_10072016"
    write_tree(home, ("Art", "Clipart", "Product", "Real World"), ("Alarm_Clock", "TV"))
    (home / "imagelist.txt").write_text("stray")
    (root / "imageclef/list").mkdir(parents=True)
    for seed, domain in enumerate("cip"):
        write_images(root / "imageclef" / domain, 4, seed=seed, suffix=".JPEG")
        lines = (f"{domain}/{number:02d}.JPEG {11 * (number % 2)}\r\n" for number in range(4))
        (root / f"imageclef/list/{domain}List.txt").write_bytes("".join(lines).encode())
    write_tree(root / "visda", ("train", "validation"), ("aeroplane", "truck"))
    write_images(root / "visda/test/trunk01", 2, seed=3, suffix=".jpg")
    for domain in ("train", "validation"):
        lines = (
            f"{c}/{n:02d}.jpg {k}\n" for c, k in (("aeroplane", 0), ("truck", 11)) for n in range(3)
        )
        (root / "visda" / domain / "image_list.txt").write_text("".join(lines))
    (root / "visda/test/image_list.txt").write_text("trunk01/00.jpg 11\ntrunk01/01.jpg 0\n")
    return root


def config_of(*overrides):
    with initialize_config_module("uda.conf", version_base="1.3"):
        return compose("config", list(overrides))


def composed(*overrides):
    return settle(resolved(config_of(*overrides)))


@pytest.mark.parametrize(
    ("name", "count", "classes"),
    [
        ("office31", 6, {"back_pack", "bike"}),
        ("office_home", 12, {"Alarm_Clock", "TV"}),
        ("imageclef", 6, {"aeroplane", "people"}),
        ("visda", 1, {"aeroplane", "truck"}),
    ],
)
def test_every_task_loads_and_a_wrong_count_is_a_warning(roots, caplog, name, count, classes):
    dataset = composed(f"dataset={name}", f"dataset.root={roots / name}").dataset
    assert len(tasks := set(dataset.tasks.split(","))) == count
    for task in map(match_classes, map(dataset.load, tasks)):
        assert set(task.source.labels) == set(task.target.labels) == classes
    assert "will not compare with published" in caplog.text


def test_imageclef_with_a_flat_folder_under_a_list_of_subfolders(roots, tmp_path):
    root = Path(shutil.copytree(roots / "imageclef", tmp_path / "clef"))
    lines = (f"c/11{n % 2}.hummingbird/{n:02d}.JPEG {11 * (n % 2)}\n" for n in range(4))
    (root / "list/cList.txt").write_text("".join(lines))
    source = papers.imageclef(root, "C-I").source
    assert [s.path for s in source.samples] == [f"{root}/c/{n:02d}.JPEG" for n in range(4)]
    assert source.labels == ["aeroplane", "people"] * 2


def test_visda_test_folders_are_not_classes(roots):
    task = match_classes(papers.visda(roots / "visda", "train-test"))
    assert task.target.labels == ["truck", "aeroplane"]


@pytest.mark.parametrize("real", ["Real_World", "real_world", "real", "RealWorld", "Rw"])
def test_the_spellings_of_real_world(tmp_path, real):
    write_tree(tmp_path, ("Art", real), ("a", "b"))
    assert len(papers.office_home(tmp_path, "Ar-Rw").target) == 6


def test_class_folders_where_the_usual_layout_differs(tmp_path):
    write_tree(tmp_path, ("amazon", "webcam", "i", "p"), ("0", "1"))
    assert set(papers.office31(tmp_path, "A-W").source.labels) == {"0", "1"}
    assert set(papers.imageclef(tmp_path, "I-P").source.labels) == {"aeroplane", "bike"}


@pytest.mark.parametrize("name", ["office31", "office_home", "imageclef", "visda", "digits"])
@pytest.mark.parametrize("root", ["null", "missing", "."])
def test_a_missing_dataset_gives_its_page_and_layout(name, root):
    settings = composed(f"dataset={name}", f"dataset.root={root}")
    with pytest.raises(UdaError, match=r"from http\S+ .*dataset.root holds"):
        settings.dataset.load(settings.task)


def test_digits_in_the_layouts_of_torchvision(tmp_path, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.SVHN._check_integrity", lambda self: True)
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split in ("train", "t10k"):
        images = struct.pack(">4i", 2051, 2, 28, 28) + bytes(2 * 784)
        (raw / f"{split}-images-idx3-ubyte").write_bytes(images)
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 2) + b"\0\7")
    pixels = " ".join(f"{number}:0.5" for number in range(1, 257))
    for name in ("usps.bz2", "usps.t.bz2"):
        (tmp_path / name).write_bytes(bz2.compress(f"1 {pixels}\n8 {pixels}\n".encode()))
    for split in ("train", "test"):
        arrays = {"X": np.zeros((32, 32, 3, 2), np.uint8), "y": np.array([[10], [7]])}
        scipy.io.savemat(tmp_path / f"{split}_32x32.mat", arrays)
    for name, side in (("M-U", 16), ("U-S", 32), ("S-M", 28)):
        task = digits(tmp_path, name)
        assert task.source.labels == task.target.labels == task.target_test.labels == ["0", "7"]
        assert task.target.samples[0].open().size == (side, side)


@needs_office31
def test_the_real_office31(caplog):
    task = match_classes(papers.office31(OFFICE31, "A-W"))
    assert (len(task.source), len(task.target), len(set(task.target.labels))) == (2817, 795, 31)
    assert not caplog.text


@pytest.mark.parametrize(
    "experiment", sorted({*choices("experiment")} - {"distill"})
)  # No teacher.
def test_each_experiment_runs_a_step(roots, domains, experiment):
    name = config_of(f"experiment={experiment}").dataset.name
    data = [f"dataset.root={roots / name}"]
    if name == "custom":
        data = [f"dataset.{side}={domains / side}" for side in ("source", "target")]
    second = "second_opinion.library=python", "second_opinion.name=tiny.Bands"
    steps = 0 if experiment in ("quick", "best") else 2
    short = *SMALL, f"trainer.max_steps={steps or 'null'}"
    settings = composed(f"experiment={experiment}", *data, *short, *second)
    assert result(start_or_resume(settings).folder)["steps"] == steps


@pytest.mark.parametrize(
    ("experiment", "backbone", "batch", "steps", "method"),
    [
        ("rsda_office31", "resnet50", 36, 9000, {"schedule": "staged", "entropy_weight": 1}),
        ("rsda_office_home", "resnet50", 36, 15000, {"radius": 20, "entropy_weight": 0.1}),
        ("rsda_imageclef", "resnet50", 36, 9000, {"stages": 5, "stage_steps": 1000}),
        ("rsda_visda", "resnet50", 64, 70000, {"stages": 10, "stage_lr": 0.003}),
        ("dann_office31", "resnet50", 32, 20000, {"ramp_horizon": 0.5}),
        ("dann_visda", "resnet101", 32, 30000, {"ramp_horizon": 1 / 3}),
        ("drmea_office_home", "resnet50", 50, None, {"optimizer": "adam", "lr": 2e-4}),
        ("drmea_visda", "resnet101", 32, None, {"optimizer": "sgd", "lr": 0.003, "lr_decay": True}),
    ],
)
def test_experiments_carry_the_settings_of_the_papers(experiment, backbone, batch, steps, method):
    settings = composed(f"experiment={experiment}")
    per_epoch, epochs = settings.dataset.steps_per_epoch, settings.trainer.max_epochs
    assert (settings.backbone.name, settings.dataset.batch_size) == (
        f"{backbone}.IMAGENET1K_V1",
        batch,
    )
    assert (
        per_epoch * epochs == steps
        if steps
        else (epochs, settings.dataset.epoch_over) == (50, "smaller")
    )
    assert method.items() <= settings.method.arguments.items()


@pytest.mark.parametrize(
    ("method", "steps"), [("source_only", 500), ("dann", 1000), ("rsda", 1800)]
)
def test_the_short_experiment_cuts_only_the_length_and_keeps_the_decay_in_proportion(method, steps):
    paper = "rsda_office31" if method == "rsda" else "dann_office31"
    short, full = (
        composed(f"experiment={e}", f"method={method}") for e in ("office31_short", paper)
    )
    lengths = [s.dataset.steps_per_epoch * s.trainer.max_epochs for s in (short, full)]
    ours, theirs = short.method.arguments, full.method.arguments
    assert lengths[0] == steps
    assert steps * ours.pop("lr_decay_rate") == pytest.approx(
        lengths[1] * theirs.pop("lr_decay_rate")
    )
    assert (ours, short.backbone) == (theirs, full.backbone)
    assert short.dataset.batch_size == full.dataset.batch_size


def test_each_folder_is_a_domain_and_a_sweep_covers_every_ordered_pair():
    names = "shop", "café, desk", "a-${b}"
    write_tree(Path("photos"), names, ("ant", "bee"))
    Path("photos/README.txt").write_text("stray")
    Path("photos/empty").mkdir()
    args = "dataset=domains", "dataset.root=photos", "method=source_only", *SMALL
    assert "Add -m to run every task" in command("train", *args, expect=1).err
    assert "6 finished" in command("train", "-m", *args, "trainer.max_steps=1").out
    tasks = {result(folder)["task"] for folder in Path("runs").glob("domains_*")}
    assert tasks == {f"{a}-{b}" for a in names for b in names if a != b}
    assert "two domains or more" in command("train", "-m", args[0], "dataset.root=no", expect=1).err


def test_a_users_dataset_declares_its_tasks():
    write_tree(Path("photos"), "abc", ("ant", "bee"))
    Path("conf/dataset").mkdir(parents=True)
    Path("conf/dataset/mine.yaml").write_text(
        "{_target_: uda.data.benchmarks.domains.domains, name: mine, tasks: [a-b, c-a]}"
    )
    args = "--config-dir", "conf", "dataset=mine", "+dataset.root=photos", "method=source_only"
    command("train", "-m", *args, *SMALL, "trainer.max_steps=1")
    assert sorted(result(folder)["task"] for folder in Path("runs").glob("mine*")) == ["a-b", "c-a"]


@pytest.mark.parametrize(
    ("name", "folders", "task"),
    [
        ("pacs", ("PACS/kfold/art_painting", "PACS/kfold/sketch"), "A-S"),
        ("office_caltech", ("Caltech", "dslr"), "C-D"),
    ],
)
def test_a_benchmark_that_is_a_yaml_file(name, folders, task, caplog):
    write_tree(Path("data"), folders, ("dog", "horse"))
    loaded = composed(f"dataset={name}", "dataset.root=data").dataset.load(task)
    assert [folders[0] in loaded.source.samples[0].path, len(loaded.target)] == [True, 6]
    assert "will not compare with published" in caplog.text


def test_domainnet_adapts_on_the_train_list_and_scores_on_the_test_list():
    write_tree(Path("data"), ("real", "infograph"), ("axe", "bat"))
    for domain in ("real", "infograph"):
        for split, numbers in (("train", (0, 1)), ("test", (2,))):
            lines = [
                f"{domain}/{name}/{n:02d}.jpg {label}\n"
                for label, name in enumerate(("axe", "bat"))
                for n in numbers
            ]
            Path(f"data/{domain}_{split}.txt").write_text("".join(lines))
    dataset = composed("dataset=domainnet", "dataset.root=data").dataset
    task = match_classes(dataset.load("rel-inf"))
    assert [len(split) for split in task.splits.values()] == [4, 4, 2]
    assert task.target_test.labels == ["axe", "bat"]
    assert task.target_test.samples[0].path.endswith("infograph/axe/02.jpg")
    Path("data/infograph_test.txt").unlink()
    with pytest.raises(UdaError, match="infograph_test.txt, which is missing"):
        dataset.load("rel-inf")


@pytest.mark.parametrize("shared", ["[a,B]", "2"])
@pytest.mark.parametrize(
    ("protocol", "source", "target"),
    [("open_set", "ab", "abde"), ("universal", "abc", "abde"), ("partial", "abcde", "ab")],
)
def test_the_protocols_take_any_datasets_classes(shared, protocol, source, target):
    write_tree(Path("data"), "xy", "abcde")
    lists = f"dataset.shared_classes={shared}", "dataset.source_classes=[c]"
    args = "dataset=domains", "dataset.root=data", "method=self_training"
    dataset = composed(*args, f"dataset.protocol={protocol}", *lists).dataset
    task = dataset.load("x-y")
    assert (set(task.source.labels), set(task.target.labels)) == (set(source), set(target))
    assert dataset.unknown == (protocol != "partial")


@pytest.mark.parametrize("shared", ["null", "[a,z]", "9"])
def test_a_protocol_refuses_classes_that_are_not_there(shared):
    write_tree(Path("data"), "xy", "ab")
    args = "dataset=domains", "dataset.root=data", "dataset.protocol=partial"
    with pytest.raises(UdaError, match="dataset.shared_classes"):
        composed(*args, f"dataset.shared_classes={shared}").dataset.load("x-y")


def test_a_sweep_covers_every_task(roots, tmp_path):
    recipe = (
        "experiment=office31_frozen",
        f"dataset.root={roots / 'office31'}",
        "method=source_only",
    )
    command("train", "-m", *recipe, *SMALL, "trainer.max_steps=1")
    tasks = [result(folder)["task"] for folder in tmp_path.glob("runs/office31_*")]
    assert sorted(tasks) == ["A-D", "A-W", "D-A", "D-W", "W-A", "W-D"]
