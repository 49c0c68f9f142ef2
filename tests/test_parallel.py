"""A sweep's jobs side by side: how many, on what, and how they stop."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from support import adapt, arguments, assert_same_run
from test_distributed import run_folders
from test_resume import saved_step, strays

from uda.commands.processes import capacity, parallel
from uda.runs.config.compose import compose, resolved
from uda.runs.config.settle import settle

GB, FROZEN = 10**9, {"backbone.frozen": True}


@pytest.fixture
def plan(monkeypatch):
    def plan(settings, jobs=54, gpus=0, gigabytes=64, asked=0, swept=()):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(parallel, "usable_cores", lambda: 8)
        monkeypatch.setattr(parallel, "free_memory", lambda: gigabytes * GB)
        config = OmegaConf.merge(compose(settings), {"hydra": {"sweep": {"dir": "."}}})
        return parallel.make_plan(config, asked, jobs, swept)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return plan


@pytest.mark.parametrize(
    ("settings", "machine", "workers"),
    [
        (FROZEN, {}, 8),
        (FROZEN, {"jobs": 3}, 3),
        (FROZEN, {"gigabytes": 7}, 3),
        (FROZEN, {"gigabytes": 1}, 1),
        (FROZEN | {"trainer": "ddp_cpu"}, {}, 1),
        (FROZEN | {"trainer": "cpu"}, {"gpus": 2}, 8),
        ({}, {}, 1),
        ({}, {"asked": 3}, 3),
        ({}, {"gpus": 4}, 4),
        ({}, {"gpus": 4, "swept": ["trainer.devices"]}, 1),
        ({"trainer": "ddp"}, {"gpus": 4}, 1),
        ({"trainer.devices": [2]}, {"gpus": 4}, 1),
    ],
)
def test_how_many_jobs_run_at_once(plan, settings, machine, workers):
    assert plan(settings, **machine).workers == workers


def test_a_large_job_takes_the_seats_of_others(plan):
    frozen, tuned = (settle(resolved(compose(own))) for own in (FROZEN, {}))
    own = plan(FROZEN, gigabytes=32)
    assert [own.seats_for(frozen, images) for images in (4_000, 200_000, 10**7)] == [1, 3, 8]
    assert own.seats_for(tuned, 4_000) == 8
    assert plan(FROZEN, asked=8).seats_for(tuned, 10**7) == 0, "the user's number holds"


def test_memory_is_within_the_limit_of_a_job_s_parent_group(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/slurm/job/step\n",
        "sys/fs/cgroup/slurm/job/step/memory.max": "max\n",
        "sys/fs/cgroup/slurm/job/memory.max": "12345\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert capacity.free_memory(tmp_path) == 12345


WORKER = """
import os, sys
from uda.commands.processes.parallel import SweepPlan, Worker
worker = Worker(SweepPlan(".", 3, False, ["5", "7"], 6, 0))
print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
sys.stdin.read()
"""


def test_workers_spread_over_the_visible_gpus(plan, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert plan({}, gpus=2).gpus == ["5", "7"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], **pipes) for _ in range(3)]
    assert sorted(worker.stdout.readline().strip() for worker in workers) == ["5", "5", "7"]
    for worker in workers:
        worker.communicate()


def sweep(domains, *more):
    """As it is typed, on two cores, in a process group of its own."""
    args = *arguments(domains, "dann"), "-m", "backbone.frozen=true", "seed=0,1,2", *more
    return subprocess.Popen(
        [sys.executable, "-m", "uda", *args],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


two_cores = pytest.mark.skipif(os.cpu_count() < 2, reason="one core")


@two_cores
def test_a_frozen_sweep_takes_both_cores_and_gives_the_runs_of_single_commands(domains):
    said = sweep(domains).communicate(timeout=300)[0]
    assert "Running 2 jobs at a time" in said and "3 jobs: 3 finished" in said
    alone = adapt(domains, "dann", run_dir="alone", seed=2, estimate=False, **FROZEN)
    assert_same_run(run_folders()[2], alone.folder)


@two_cores
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)],
)
def test_a_signal_stops_every_job_and_all_save_that_can(domains, tmp_path, send, number):
    process = sweep(domains, "trainer.max_epochs=100000")
    while process.poll() is None and len(list(Path().glob("runs/*/metrics.csv"))) < 2:
        time.sleep(0.1)
    send(process.pid, number)
    said = process.communicate(timeout=300)[0]
    assert not strays(tmp_path, wait=20) and len(run_folders()) == 2
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number and "Traceback" not in said
        assert "1 not started, 2 stopped" in said
        assert all(saved_step(folder) >= 4 for folder in run_folders())
