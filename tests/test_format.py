"""Run folders of each format version, which every later release must open. Never regenerate one."""

import shutil
from pathlib import Path

import colours
import numpy as np
import pytest
import torch
from support import CLASSES, ROOT, command, read_csv, result, state, write_images

import uda
from uda.methods import RSDA, Method, SelfTraining


def write_format_1_domains(root):
    """Bitmaps, whose bytes and so whose hashes do not depend on a compressor's version."""
    for seed, domain in enumerate(("source", "target")):
        for colour, name in enumerate(CLASSES):
            write_images(root / domain / name, 4, colour, seed, suffix=".bmp")


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format_1", "run")
    write_format_1_domains(tmp_path)


def test_it_predicts_what_it_did():
    stored, predicted = read_csv("run/predictions.csv"), list(uda.predict("run", "target"))
    assert [p.prediction for p in predicted] == [row["prediction"] for row in stored]
    confidences = [float(row["confidence"]) for row in stored]
    assert [p.confidence for p in predicted] == pytest.approx(confidences, abs=1e-4)


@pytest.mark.parametrize("name", ["model", "last"])
def test_its_checkpoints_load_whole(name):
    method = RSDA.load_from_checkpoint(f"run/checkpoints/{name}.ckpt", weights_only=True)
    assert method.classes == list(CLASSES)
    torch.testing.assert_close(method.state_dict(), state("run", name), rtol=0, atol=0)


def test_it_is_reported_and_tabled():
    assert "DANN+S+R+E (RSDA)" in command("report", ".").out
    command("report", "run")
    assert Path("run/figures/mixture.png").exists()


def test_its_config_skips_it_and_finishes_it_again_from_its_last_step():
    again = "train", "--config-path", Path("run").absolute(), "run_dir=run"
    before, finished = state("run"), Path("run/result.json").read_bytes()
    command(*again)
    assert Path("run/result.json").read_bytes() == finished
    Path("run/result.json").unlink()
    assert "Resuming" in command(*again).err
    assert result("run")["steps"] == 8
    torch.testing.assert_close(state("run"), before, rtol=0, atol=0)


def half_way(name):
    """A run that format 1's release saved at step 6 of 16, and the command that began it."""
    (folder,) = (ROOT / "tests/fixtures/format_1_half_way").glob(f"*_{name}_*")
    shutil.copytree(folder, Path("runs") / folder.name)
    return Path("runs") / folder.name, [*HALF_WAY[name], *SHARED, f"run_dir=runs/{folder.name}"]


SHARED = (
    *("dataset.source=source", "dataset.target=target", "backbone=python", "cache_dir=cache"),
    *("backbone.name=tiny.Plain", "backbone.pretrained=false", "dataset.image_size=8"),
    *("dataset.batch_size=4", "dataset.steps_per_epoch=4", "trainer.max_epochs=4"),
    "trainer.log_every_n_steps=1",
)
HALF_WAY = {
    "drmea": (
        "dataset=custom",
        "method=drmea",
        "method.widths=[16,12]",
        "method.alignment_weight=2",
    ),
    "dann": ("dataset=custom", "method=dann", "method.discriminator_width=8"),
    "self_training": ("experiment=quick", "dataset.crop=whole"),
}


@pytest.mark.parametrize("name", HALF_WAY)
def test_the_same_command_trains_on_from_half_way_as_the_run_began(name):
    folder, args = half_way(name)
    identity = (folder / "identity.json").read_text()
    assert "Resuming" in command("train", *args).err
    assert list(Path("runs").iterdir()) == [folder]
    assert (folder / "identity.json").read_text() == identity
    assert uda.load(folder).preprocessing.resize == 9, "frozen runs of format 1 took the centre"
    unbroken = read_csv(ROOT / f"tests/fixtures/format_1_half_way/{name}_unbroken.csv")
    losses = (
        [float(row["loss/total"]) for row in rows if row["loss/total"]]
        for rows in (read_csv(folder / "metrics.csv"), unbroken)
    )
    assert next(losses) == pytest.approx(next(losses), rel=0.01, abs=0.01)
    assert "finished earlier" in command("train", *args).out


def test_a_stored_run_keeps_its_batch_norm_and_is_not_taken_for_one_with_another():
    folder, args = half_way("dann")
    refusal = command("train", *args, "method.batch_norm=separate", expect=1).err
    assert "method.batch_norm was joint, and is now separate" in refusal
    command("train", *args)
    command("train", *args, "run_dir=afresh")
    configs = (Path(run, "config.yaml").read_text() for run in (folder, "afresh"))
    assert ["batch_norm: separate" in text for text in configs] == [False, True]


def test_a_run_of_format_2_predicts_is_reported_is_skipped_and_stands_in_for_its_source():
    shutil.copytree(ROOT / "tests/fixtures/format_2", "two")
    stored, predicted = read_csv("two/predictions.csv"), list(uda.predict("two", "target"))
    assert [p.prediction for p in predicted] == [row["prediction"] for row in stored]
    confidences = [float(row["confidence"]) for row in stored]
    assert [p.confidence for p in predicted] == pytest.approx(confidences, abs=1e-3)
    again = command("train", "--config-path", Path("two").absolute(), "run_dir=two").out
    assert "finished earlier" in again and "Verdict: check" in again
    command("report", "two")
    assert "uda train --config-path two " in Path("two/report.html").read_text()
    assert colours.run("two", "target", "best").result["target_accuracy"] == 1


def write_domains_read_differently(root):
    """A class in two spellings, a mark for no label, and 10-bit images in split folders."""
    paths = sorted(path.relative_to(root) for path in (root / "source").rglob("*.bmp"))
    labels = ["Ant", "Ant", "ant", "ant", *["bee"] * 4, "cat", "cat", "-1", "-1"]
    (root / "source.txt").write_text("".join(map("{} {}\n".format, paths, labels)))
    for number, split in enumerate(("train", "train", "test", "test")):
        (folder := root / "ten" / split / "ant").mkdir(parents=True, exist_ok=True)
        values = (np.arange(144) * (number + 4)).astype(">u2")
        (folder / f"{number}.pgm").write_bytes(b"P5 12 12 65535\n" + values.tobytes())


OLD_READING = (
    *(*SHARED, "dataset=custom", "method=source_only", "dataset.holdout=0"),
    *("dataset.source=source.txt", "dataset.target=ten"),
)


def test_a_stored_run_keeps_the_reading_that_it_began_with(tmp_path):
    write_domains_read_differently(tmp_path)
    shutil.copytree(ROOT / "tests/fixtures/format_1_reading", "runs")
    (folder,) = Path("runs").iterdir()
    before = [float(row["confidence"]) for row in read_csv(folder / "predictions.csv")]
    assert "finished earlier" in command("train", *OLD_READING, f"run_dir={folder}").out
    (folder / "result.json").unlink()
    assert "Resuming" in command("train", *OLD_READING, f"run_dir={folder}").err
    assert result(folder)["classes"] == ["-1", "Ant", "ant", "bee", "cat"]
    assert [p.confidence for p in uda.predict(folder, "ten")] == pytest.approx(before, abs=1e-4)
    command("train", *OLD_READING, "run_dir=new")
    assert result("new")["classes"] == list(CLASSES)
    assert uda.load("new").decoding.integer_range == (0, 1023)


RELEASE_2 = ROOT / "tests/fixtures/format_2_release"
SHORT = (
    *("dataset.batch_size=4", "dataset.steps_per_epoch=4", "trainer.max_epochs=4"),
    *("trainer.log_every_n_steps=1", "cache_dir=cache"),
)
QUICK = (
    *("adapt", "source", "target", "backbone=python", "backbone.name=tiny.Quarters"),
    *("dataset.image_size=8", "second_opinion.library=python", "second_opinion.name=tiny.Bands"),
)
NET = (
    *("train", "dataset=custom", "dataset.source=source", "dataset.target=target"),
    *("backbone=python", "backbone.name=tiny.Net", "backbone.pretrained=false"),
    "dataset.image_size=8",
)
# The commands with which the release of format 2 wrote these folders.
FORMAT_2 = {
    "quick": QUICK,
    "best": (
        *("adapt", "source", "target", "experiment=best", "backbone.library=python"),
        *("backbone.name=tiny.Quarters", "backbone.second.library=python"),
        *("backbone.second.name=tiny.Bands", "dataset.image_size=18"),
    ),
    "recipe": (*QUICK, "backbone.name=tiny.Net", "backbone.pretrained=false"),
    "rsda": (*NET, "method=rsda", "method.discriminator_width=8"),
    "drmea": (
        *(*NET, "method=drmea", "method.widths=[16,12]", "method.alignment_weight=2"),
        "backbone.frozen=false",
    ),
}


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_predicts(checkpoint, table):
    stored, predicted = read_csv(table), list(uda.predict(checkpoint, "target"))
    assert [p.prediction for p in predicted] == [row["prediction"] for row in stored]
    confidences = [float(row["confidence"]) for row in stored]
    assert [p.confidence for p in predicted] == pytest.approx(confidences, abs=1e-3)


@pytest.mark.parametrize("name", ["quick", "best"])
def test_a_finished_run_of_format_2_is_skipped_unchanged_and_opens_whole(name):
    shutil.copytree(RELEASE_2 / name, "old")
    table = Path("old/predictions.csv")
    table.write_text(table.read_text().replace("/data/", f"{Path.cwd()}/"))
    before = contents("old")
    outcome = command(*FORMAT_2[name], *SHORT, "run_dir=old")
    assert "finished earlier" in outcome.out and "would give another result" in outcome.err
    assert before.items() <= contents("old").items()
    assert "seed was 0" in command(*FORMAT_2[name], *SHORT, "run_dir=old", "seed=1", expect=1).err
    assert_predicts("old", table)
    assert_predicts("old/checkpoints/model.ckpt", table)
    assert SelfTraining.load_from_checkpoint("old/checkpoints/last.ckpt").classes == list(CLASSES)
    assert colours.run("old", "target").result["target_accuracy"] == 1


@pytest.mark.parametrize("name", ["drmea", "rsda", "recipe"])
def test_a_half_finished_run_of_format_2_resumes_as_it_began(name):
    shutil.copytree(RELEASE_2 / name, "old")
    assert "Resuming" in command(*FORMAT_2[name], *SHORT, "run_dir=old").err
    assert result("old")["steps"] == 16
    if name != "recipe":
        losses = (
            [float(row["loss/total"]) for row in read_csv(table) if row["loss/total"]]
            for table in ("old/metrics.csv", RELEASE_2 / f"{name}_unbroken.csv")
        )
        assert next(losses) == pytest.approx(next(losses), rel=0.01, abs=0.01)
    assert "finished earlier" in command(*FORMAT_2[name], *SHORT, "run_dir=old").out


def test_without_run_dir_a_run_of_format_2_is_left_alone_and_tabled_apart():
    stored = Path("runs/custom_source-target_drmea_tiny.Net_seed0_0123456789")
    shutil.copytree(RELEASE_2 / "drmea", stored)
    assert "Training in" in command(*FORMAT_2["drmea"], *SHORT).err
    assert not (stored / "result.json").exists()
    assert "Resuming" in command(*FORMAT_2["drmea"], *SHORT, f"run_dir={stored}").err
    assert "method.intra_scale=printed" in command("report", "runs").out


@pytest.mark.parametrize("name", ["mcd", "mdd", "drmea", "rsda"])
def test_each_head_of_format_2_predicts_without_its_method(name, monkeypatch):
    monkeypatch.setattr(Method, "__init__", None)
    assert_predicts(RELEASE_2 / f"{name}.ckpt", RELEASE_2 / f"{name}.csv")
