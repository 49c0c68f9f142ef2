"""Several processes, sweeps, launchers and W&B, alone and together."""

import json
import os
import re
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
import two_ranks
import wandb
from forked_ranks import fork_ranks
from packaging.version import Version
from support import adapt, arguments, assert_same_run, command, read_csv, result

from uda.reports.dashboard import CURVES, dashboard
from uda.runs import tracking

TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"
SOUR = """
from datetime import timedelta
from lightning import Callback
from uda.commands.processes import cluster

cluster.PATIENCE = timedelta(seconds=8)

class Sour(Callback):
    def on_train_start(self, trainer, method):
        assert not (trainer.global_rank and method.hparams.weight_decay == 0.002)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"--master-port={probe.getsockname()[1]}"


def run_folders():
    return sorted(Path("runs").glob("custom_*"))


def wandb_history(run_directory, *keys):
    if Version(wandb.__version__) < Version("0.32"):
        pytest.skip("this wandb has no command that reads a run's history back")
    call = sys.executable, "-m", "wandb", "leet", "history", run_directory, "--keys", ",".join(keys)
    return json.loads(subprocess.run(call, capture_output=True, check=True).stdout)


def test_two_processes_give_the_gradient_and_the_evaluation_of_one(domains):
    subprocess.run(
        [*TORCHRUN, free_port(), "--nproc-per-node=2", two_ranks.__file__, domains],
        check=True,
        timeout=300,
    )
    first, second = torch.load("rank0.pt"), torch.load("rank1.pt")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for cls in two_ranks.METHODS:
        alone, shared = two_ranks.observe(domains, cls), first[cls.__name__]
        assert alone.pop("rows") == 2 * shared.pop("rows")
        assert len(shared["logits"]) == 21
        # A bias before batch norm has no gradient, only the rounding error of the layer's largest.
        largest = max(float(alone[name].abs().max()) for name in alone if name.endswith("weight"))
        torch.testing.assert_close(shared, alone, rtol=1e-3, atol=1e-4 * max(largest, 1))


def test_a_sweep_goes_on_after_a_failure_then_skips_and_resumes(domains):
    args = *arguments(domains, "drmea"), "-m", "method.top_k=1,9,2"
    outcome = command(*args, expect=1)
    assert "Sweep of 3 jobs: 1 failed, 2 finished." in outcome.out
    assert "failed: method.top_k=9: method.top_k=9: choose 1 to 3" in outcome.out
    finished, broken = run_folders()
    (broken / "result.json").unlink()
    written = (finished / "result.json").stat().st_mtime_ns
    outcome = command(*args, "method.top_k=1,2")
    assert "Sweep of 2 jobs: 1 finished, 1 skipped." in outcome.out
    assert outcome.err.count("Resuming") == 1
    assert (finished / "result.json").stat().st_mtime_ns == written


def test_a_sweep_on_two_processes_leaves_one_closed_wandb_run_per_job(domains):
    """The middle job diverges. The batch of 5 does not divide by two."""
    args = *arguments(domains), "-m", "trainer=ddp_cpu", "logger=wandb", "dataset.batch_size=5"
    outcome = command(*args, "method.weight_decay=0.001,1e30,0.002", expect=1, before=fork_ranks)
    assert "1 failed, 2 finished" in outcome.out
    assert "rounded up to 6" in outcome.err
    assert "wandb sync" in outcome.err and "W&B failed" not in outcome.err
    states = []
    for folder in run_folders():
        (directory,) = folder.glob("wandb/offline-run-*")
        assert directory.name.endswith((folder / "wandb_id").read_text())
        names = "loss/robust", "domain_accuracy", "pseudo_labels_kept", "target_accuracy"
        history = wandb_history(directory, *names)
        states.append(history["state"])
        if (folder / "result.json").exists():
            assert result(folder)["world_size"] == 2
            assert len(read_csv(folder / "predictions.csv")) == 21
            for name in names:
                ours = [float(row[name]) for row in read_csv(folder / "metrics.csv") if row[name]]
                assert [row[name] for row in history["rows"] if name in row] == pytest.approx(ours)
            assert list(directory.glob("files/media/table/per_class_accuracy*"))
            assert list(directory.glob("files/media/images/figures/tsne*"))
    assert sorted(states) == ["failed", "finished", "finished"]


def test_a_resumed_job_continues_its_wandb_run(domains):
    args = *arguments(domains, "source_only"), "logger=wandb", "run_dir=run"
    command(*args, expect=143, TRIPWIRE="SIGTERM loss/total 6", WANDB_MODE="offline")
    command(*args)
    parts = sorted(Path("run/wandb").glob("offline-run-*"))
    # W&B numbers a folder that starts in the same second as another, so the id need not end it.
    wandb_id = Path("run/wandb_id").read_text()
    assert [[file.name for file in part.glob("*.wandb")] for part in parts] == [
        [f"run-{wandb_id}.wandb"]
    ] * 2
    steps = [row["step"] for part in parts for row in wandb_history(part, "loss/total")["rows"]]
    assert steps == list(range(1, 17))


def test_a_killed_jobs_curve_is_whole_after_its_resume(domains):
    args = *arguments(domains, "source_only"), "logger=wandb", "run_dir=run"
    command(*args, "trainer.checkpoint_minutes=0", expect=-9, TRIPWIRE="SIGKILL loss/total 6")
    command(*args)
    last = max(Path("run/wandb").glob("offline-run-*"))
    assert [row["step"] for row in wandb_history(last, "loss/total")["rows"]] == list(range(1, 17))


def test_a_run_that_was_killed_after_its_result_reaches_wandb_whole(domains):
    args = *arguments(domains, "source_only"), "logger=wandb", "run_dir=run"
    command(*args, expect=-9, before=die_before_the_summary)
    assert "finished earlier" in command(*args).out
    last = max(parts := list(Path("run/wandb").glob("offline-run-*")))
    history = wandb_history(last, "loss/total")
    assert [row["step"] for row in history["rows"]] == list(range(1, 17))
    assert history["state"] == "finished" and list(last.glob("files/media/table/per_class*"))
    command(*args)
    assert len(list(Path("run/wandb").glob("offline-run-*"))) == len(parts) == 2


def die_before_the_summary():
    tracking.Tracker.summarise = lambda *_: os.kill(os.getpid(), 9)


def test_an_upload_that_timed_out_is_tried_again(domains, monkeypatch, caplog):
    finish = wandb.Run.finish

    def timing_out(run, **arguments):
        is_told = run.settings.finish_timeout_raises
        finish(run, **arguments)
        if is_told:
            raise TimeoutError("Timed out finishing run.")

    settings = {"logger": "wandb", "trainer.max_steps": 1}
    with monkeypatch.context() as slow:
        slow.setattr(wandb.Run, "finish", timing_out)
        folder = adapt(domains, "source_only", **settings).folder
    assert "Timed out" in caplog.text and not (folder / "wandb_closed").exists()
    assert adapt(domains, "source_only", **settings).skipped and (folder / "wandb_closed").exists()
    wandb.teardown()


def test_only_seeds_share_a_variant_and_a_sweep_syncs_in_one_command(domains):
    args = *arguments(domains, "source_only"), "-m", "logger=wandb", "trainer.max_steps=1"
    said = command(*args, "seed=0,1", "method.lr=0.1,0.2").out
    logs = (file.read_bytes() for file in Path().glob("runs/*/wandb/offline-run-*/*.wandb"))
    variants = Counter(re.search(rb"source only, tiny.Net, \w{10}", log)[0] for log in logs)
    assert list(variants.values()) == [2, 2]
    assert "offline: 4." in said and "wandb sync runs/*/wandb/offline-run-*" in said


@pytest.mark.parametrize("failing", ["init", "Run.log"])
def test_a_wandb_failure_costs_nothing(domains, monkeypatch, caplog, failing):
    def fail(*args, **kwargs):
        raise RuntimeError("out of order")

    monkeypatch.setattr(f"wandb.{failing}", fail)
    assert_same_run(adapt(domains, logger="wandb", run_dir="a").folder, adapt(domains).folder)
    assert caplog.text.count("W&B failed (out of order)") == 1
    wandb.teardown()


def test_the_dashboard_plots_only_values_that_runs_log(domains):
    logged = {
        name
        for v in ("rsda", "drmea")
        for name in read_csv(adapt(domains, v).folder / "metrics.csv")[0]
    }
    sections = dashboard("team", "uda").sections[1:-1]
    plotted = {
        getattr(y, "name", y) for section in sections for panel in section.panels for y in panel.y
    }
    assert plotted == {name for names in CURVES.values() for name in names} <= logged


@pytest.mark.parametrize("launcher", ["local", "parallel"])
def test_a_sweep_through_a_launcher(domains, launcher):
    args = *arguments(domains, "drmea"), "-m", f"hydra/launcher={launcher}", "method.top_k=1,9"
    args += ("dataset.num_workers=1",)
    done = subprocess.run(
        [sys.executable, "-m", "uda", *args], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, "1 failed, 1 finished" in done.stdout) == (1, True), done.stderr
    assert_same_run(*run_folders(), adapt(domains, "drmea", run_dir="direct").folder)


def test_a_preempted_submitit_job_saves_and_is_requeued(domains):
    args = *arguments(domains), "-m", "hydra/launcher=local"
    command(*arguments(domains), "run_dir=whole")
    command(*args, TRIPWIRE="SIGUSR2 loss/total 6")
    assert "Saved at step 6" in "".join(log.read_text() for log in Path("runs").rglob("*_log.err"))
    assert_same_run(*run_folders(), "whole")


def test_a_rank_that_fails_alone_ends_the_sweep_and_a_shared_failure_does_not(domains):
    """The first job diverges on both ranks, and the third fails on the second rank alone."""
    Path("sour.py").write_text(SOUR)
    args = *arguments(domains, "source_only"), "callbacks.sour._target_=sour.Sour"
    args += "-m", "method.weight_decay=1e30,0.001,0.002,0.003"
    launch = *TORCHRUN, free_port(), "--nproc-per-node=2", "-m", "uda", *args
    done = subprocess.run(launch, capture_output=True, text=True, timeout=300)
    assert done.returncode and "A rank has failed alone" in done.stderr
    finished = [folder for folder in run_folders() if (folder / "result.json").exists()]
    assert [result(one)["settings"]["method.weight_decay"] for one in finished] == [0.001]
    assert len(run_folders()) == 3


def test_one_job_as_two_torchrun_nodes(domains):
    launch = *TORCHRUN, free_port(), "--nnodes=2", "--nproc-per-node=1"
    nodes = [
        subprocess.Popen([*launch, f"--node-rank={rank}", "-m", "uda", *arguments(domains)])
        for rank in (0, 1)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert result(*run_folders())["world_size"] == 2
