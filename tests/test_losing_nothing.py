"""Damage, stops and slips, none of which may cost a model or end in a traceback."""

import os
import shutil
import signal
from pathlib import Path

import colours
import pytest
from support import adapt, arguments, assert_same_run, command, read_csv, result

import uda
from uda import UdaError
from uda.methods import Method, SourceOnly


@pytest.fixture
def painted():
    colours.paint("source")
    colours.paint("target", tint=20)


@pytest.mark.parametrize("frozen", [True, False])
def test_zeroed_and_foreign_shards_change_nothing(domains, frozen):
    clean = adapt(domains, backbone__frozen=frozen)
    shards = {shard: shard.read_bytes() for shard in Path("cache").rglob("*.shard")}
    for shard, content in shards.items():
        half = len(content) // 2
        shard.write_bytes(content[:half] + bytes(len(content) - half))
        shard.with_name(f"._{shard.name}").write_text("litter")
    assert_same_run(adapt(domains, backbone__frozen=frozen, run_dir="again").folder, clean.folder)


def test_a_read_only_cache_serves_what_it_has_and_names_the_setting(domains, monkeypatch):
    adapt(domains, backbone__frozen=True)
    real = os.open

    def read_only(path, flags, *rest, **more):
        if "cache/" in str(path) and flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(30, "Read-only file system")
        return real(path, flags, *rest, **more)

    monkeypatch.setattr(os, "open", read_only)
    assert not adapt(domains, backbone__frozen=True, run_dir="again").skipped
    with pytest.raises(UdaError, match="Read-only file system.*cache_dir"):
        adapt(domains, backbone__frozen=True, dataset__image_size=10)


def delete_an_image_at_step_2():
    report = Method.report

    def deleting(self, values, step):
        report(self, values, step)
        if step == 2:
            Path("data/target/ant/ant00.png").unlink(missing_ok=True)

    Method.report = deleting


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_deleted_mid_run_is_named(own_domains, workers):
    args = *arguments(own_domains), "cache_limit_gb=0", f"dataset.num_workers={workers}"
    error = command(*args, before=delete_an_image_at_step_2, expect=1).err
    assert "ant00.png: No such file or directory. Restore it" in error


def test_an_image_deleted_after_it_was_cached_costs_only_its_picture(own_domains):
    args = *arguments(own_domains), "run_dir=run", "report=true"
    outcome = command(*args, before=delete_an_image_at_step_2)
    assert "shows no picture" in outcome.err and len(read_csv("run/predictions.csv")) == 21


def test_hardly_any_shrinkage_still_gives_a_model(painted):
    wider_than_the_data = {"backbone__name": "tiny.Plain", "dataset__image_size": 16}
    assert (
        colours.run(method__shrinkage=1e-300, **colours.TRAINED, **wider_than_the_data).result[
            "steps"
        ]
        == 40
    )


@pytest.mark.parametrize(
    "output",
    ["run/checkpoints/model.ckpt", "run/checkpoints/last.ckpt", "run/result.json", "link.csv"],
)
@pytest.mark.parametrize("checkpoint", ["run", "run/checkpoints/model.ckpt"])
def test_no_output_overwrites_a_run(domains, checkpoint, output):
    adapt(domains, run_dir="run", trainer__max_steps=1)
    Path("link.csv").symlink_to("run/checkpoints/last.ckpt")
    before = Path(output).read_bytes()
    args = f"checkpoint={checkpoint}", f"images={domains / 'target'}", f"output={output}"
    assert "Name another" in command("predict", *args, expect=1).err
    assert Path(output).read_bytes() == before


@pytest.mark.parametrize("damage", ["deleted", "zeroed", "both checkpoints", "result"])
def test_the_same_command_restores_a_lost_model_and_keeps_the_answers(painted, damage):
    run = colours.run()
    shutil.copytree(run.folder, "whole")
    (review := run.folder / "review.csv").write_text("my answers")
    if damage == "zeroed":
        run.checkpoint.write_bytes(
            (content := run.checkpoint.read_bytes())[:999].ljust(len(content))
        )
    elif damage == "result":
        (run.folder / "result.json").write_text("{")
    else:
        for file in run.checkpoint.parent.glob("model*" if damage == "deleted" else "*"):
            file.unlink()
    assert not colours.run().skipped
    assert_same_run(run.folder, "whole")
    assert review.read_text() == "my answers" and colours.run().skipped


def test_a_run_follows_a_renamed_target(painted):
    command("adapt", "source", "target", *colours.settings(), "run_dir=run")
    before, (first, *_) = colours.predictions("run"), read_csv("run/review.csv")
    Path("run/review.csv").write_text(f"path;label\n{first['path']};red\n")
    os.rename("target", "moved")
    outcome = command("adapt", "source", "moved", *colours.settings(), "run_dir=run")
    assert "finished earlier" in outcome.out and colours.predictions("run") == before
    assert all(Path(row["path"]).exists() for row in read_csv("run/predictions.csv"))
    moved = first["path"].replace("/target/", "/moved/")
    assert Path("run/review.csv").read_text() == f"path;label\n{moved};red\n"
    page = Path("run/report.html").read_text()
    assert Path(moved).name in page and "/target/" not in Path("run/audit.csv").read_text()
    assert len(list(uda.predict("run", "moved"))) == 36


def terminate_the_comparison():
    step = SourceOnly.training_step

    def terminating(self, batch):
        if self.global_step == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, batch)

    SourceOnly.training_step = terminating


def test_sigterm_in_the_comparison_is_no_success(painted):
    args = "adapt", "source", "target", *colours.settings(trained=True), "run_dir=run"
    command(*args, before=terminate_the_comparison, expect=143)
    assert not Path("run/result.json").exists()
    command(*args)
    assert result("run")["source_only"]["target_accuracy"] == 1


def test_a_stopped_sweep_counts_all_its_jobs_and_names_the_stopped_one(domains):
    args = *arguments(domains), "-m", "seed=range(2)", "method.lr=0.01,0.02"
    out = command(*args, expect=143, TRIPWIRE="SIGTERM loss/total 2").out
    assert "Sweep of 4 jobs: 3 not started, 1 stopped." in out
    assert "stopped: seed=0 method.lr=0.01: The same command resumes it." in out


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
