"""Real processes, stopped by real signals."""

import resource
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from forked_ranks import fork_ranks
from support import (
    VARIANTS,
    adapt,
    arguments,
    assert_same_run,
    assert_same_weights,
    command,
    read_csv,
    start,
    wait,
    write_images,
)

from uda import UdaError
from uda.callbacks import checkpoints
from uda.methods import Method
from uda.runs import folder as run_folder

REFRESH = {"rsda": "pseudo_labels_kept", "drme": "anchors_refreshed"}


def saved_step(folder):
    return torch.load(f"{folder}/checkpoints/last.ckpt", weights_only=True)["global_step"]


def stop_four_times(args, variant, **options):
    """Methods with no refresh are stopped in the evaluation that ends an epoch.

    A kill goes back to the last stop, since the clock has not come round.
    """
    refresh = REFRESH.get(variant[:4], "cluster_ami")
    after = int(variant[:4] in REFRESH)
    for tripwire, code, step in (
        ("SIGTERM loss/total 2", 143, 2),
        ("SIGKILL loss/total 7", -9, 2),
        (f"SIGTERM {refresh} 8", 143, 8 + after),
        (f"SIGKILL {refresh} 12", -9, 8 + after),
    ):
        command(*args, "run_dir=broken", expect=code, TRIPWIRE=tripwire, **options)
        assert saved_step("broken") == step
        assert not Path("broken/result.json").exists()


def strays(folder, wait=0):
    """Processes that a run in `folder` left behind. Our own descendants are not orphans."""
    own = [psutil.Process(), *psutil.Process().children(recursive=True)]
    found = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]
    _, alive = psutil.wait_procs([p for p in found if p not in own], timeout=wait)
    return [p.cmdline() for p in alive if p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("variant", VARIANTS)
def test_stopped_runs_resume_exactly(domains, variant):
    args = [*arguments(domains, variant), "selection=information_maximisation"]
    command(*args, "run_dir=whole")
    stop_four_times(args, variant)
    assert "Resuming" in command(*args, "run_dir=broken").err
    assert_same_run("whole", "broken")


@pytest.mark.parametrize("variant", ["rsda", "drmea", "mic"])
def test_stopped_runs_resume_exactly_on_two_processes(domains, tmp_path, variant):
    args = [*arguments(domains, variant), "trainer=ddp_cpu"]
    command(*args, "run_dir=whole", before=fork_ranks)
    stop_four_times(args, variant, before=fork_ranks)
    assert not strays(tmp_path, wait=10)
    command(*args, "run_dir=broken", before=fork_ranks)
    assert_same_run("whole", "broken")


def test_loader_workers_end_with_a_killed_run(domains, tmp_path):
    args = *arguments(domains), "dataset.num_workers=2", "dataset.steps_per_epoch=20"
    command(*args, expect=-9, TRIPWIRE="SIGKILL loss/total 2")
    assert not strays(tmp_path, wait=20)


def test_a_stop_after_every_step_of_a_frozen_run(domains):
    args = [*arguments(domains, "drmea"), "backbone.frozen=true", "trainer.max_epochs=2"]
    command(*args, "run_dir=whole")
    for step in range(1, 9):
        command(*args, "run_dir=broken", expect=130, TRIPWIRE=f"SIGINT loss/total {step}")
        assert saved_step("broken") == step
    command(*args, "run_dir=broken")
    assert_same_run("whole", "broken")


def test_sigterm_to_the_parent_of_two_ranks_saves_and_stops_a_sweep(domains, tmp_path):
    args = *arguments(domains), "-m", "seed=0,1", "trainer=ddp_cpu", "trainer.max_epochs=100000"
    process, logs = start(*args)
    while process.is_alive() and not list(tmp_path.glob("runs/*/metrics.csv")):
        time.sleep(0.1)
    process.terminate()
    outcome = wait(process, logs)
    assert (outcome.code, "Saved at step" in outcome.err, "1 stopped" in outcome.out) == (
        143,
        True,
        True,
    )
    assert len(list(tmp_path.glob("runs/custom*"))) == 1
    assert not strays(tmp_path)


@pytest.fixture
def stopped(own_domains):
    args = [*arguments(own_domains), "run_dir=run"]
    command(*args, expect=143, TRIPWIRE="SIGTERM loss/total 6")
    return args


def test_the_timer_saves_within_an_epoch(domains):
    args = *arguments(domains), "run_dir=run", "trainer.checkpoint_minutes=0"
    command(*args, expect=-9, TRIPWIRE="SIGKILL loss/total 7")
    assert saved_step("run") == 6


def test_a_run_saves_by_the_clock_and_at_its_end_and_logs_each_epoch(domains, monkeypatch):
    saved, logged, report = [], [], Method.report

    def a_minute_a_step(method, values, step):
        report(method, values, step)
        clock.monotonic = lambda: 60 * step
        if "loss/total" in values and Path("run/metrics.csv").exists():
            logged.append(int(read_csv("run/metrics.csv")[-1]["step"]))

    monkeypatch.setattr(checkpoints, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(Method, "report", a_minute_a_step)
    monkeypatch.setattr(
        checkpoints.Checkpoints,
        "on_save_checkpoint",
        lambda _, trainer, *rest: saved.append(trainer.global_step),
    )
    adapt(domains, "dann", run_dir="run", trainer__checkpoint_minutes=7)
    assert saved == [7, 14, 16]
    assert sorted(set(logged)) == [4, 7, 8, 12, 14]


def test_resuming_by_ckpt_path_and_after_moving_data_and_folder(stopped, own_domains):
    command(*stopped, "run_dir=elsewhere", "ckpt_path=run/checkpoints/last.ckpt")
    moved = Path(shutil.move(own_domains, "moved")).absolute()
    shutil.move("run", "renamed")
    assert "Resuming" in command(*arguments(moved), "run_dir=renamed", "dataset.num_workers=1").err
    command(*arguments(moved), "run_dir=whole")
    assert_same_run("whole", "renamed")
    assert_same_weights("whole", "elsewhere")


def test_changed_settings_or_data_are_refused_by_name(stopped, own_domains):
    before = Path("run/checkpoints/last.ckpt").read_bytes()
    message = command(*stopped, "method.lr=0.5", "trainer.max_epochs=9", expect=1).err
    assert "method.lr was 0.01, and is now 0.5" in message
    assert "trainer.max_epochs was 4, and is now 9" in message
    other = "run_dir=other", "ckpt_path=run/checkpoints/last.ckpt", "seed=1"
    assert "seed was 0, and is now 1" in command(*stopped, *other, expect=1).err
    write_images(own_domains / "target/ant", 1, seed=3, prefix="ant")
    assert "data.target was 21 images" in command(*stopped, expect=1).err
    assert Path("run/checkpoints/last.ckpt").read_bytes() == before


@pytest.mark.parametrize("damage", ["truncated", "one byte"])
def test_a_damaged_checkpoint_is_named_and_left_alone(stopped, damage):
    path = Path("run/checkpoints/last.ckpt")
    content = bytearray(path.read_bytes())
    content[
        content.index(torch.load(path)["state_dict"]["head.classifier.weight"].numpy().tobytes())
    ] ^= 1
    path.write_bytes(content := content[:1000] if damage == "truncated" else content)
    assert "last.ckpt is damaged" in command(*stopped, expect=1).err
    assert path.read_bytes() == content


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))


def test_a_failed_write_keeps_the_last_checkpoint(stopped):
    message = command(*stopped, expect=1, before=fill_the_disk).err
    assert "last.ckpt: File too large. Free some disk space" in message
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["last.ckpt"]
    assert saved_step("run") == 6
    command(*stopped)


def test_two_processes_cannot_share_a_folder(stopped, own_domains, monkeypatch):
    process, logs = start(*stopped, TRIPWIRE="SIGSTOP loss/total 7")
    while process.is_alive() and psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.05)
    monkeypatch.setattr(run_folder, "LOCK_PATIENCE_SECONDS", 0.1)
    try:
        with pytest.raises(UdaError, match="Another process is using"):
            adapt(own_domains, run_dir="run")
    finally:
        psutil.Process(process.pid).resume()
    assert wait(process, logs).code == 0


def test_files_that_are_not_a_run_are_never_overwritten(domains):
    Path("config.yaml").write_text("mine")
    with pytest.raises(UdaError, match="would be overwritten"):
        adapt(domains, run_dir=".")
    assert Path("config.yaml").read_text() == "mine"
