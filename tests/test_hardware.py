"""GPUs, Slurm and other systems, as far as a CPU can stand in for them."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import lightning
import pytest
import torch
import wandb
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins import MixedPrecision
from support import ROOT, adapt, arguments, assert_same_run, command, result
from test_distributed import free_port, run_folders
from tiny import Plain
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode

from uda import UdaError
from uda.data import PairedDataModule, Preprocessing, read_domain
from uda.functional import grassmann_distance
from uda.methods import SourceOnly
from uda.networks import Backbone, linear
from uda.runs import devices
from uda.runs.config.compose import compose, resolved
from uda.runs.config.settle import settle
from uda.runs.training.trainer import build_trainer

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU can be used")


def test_momentum_is_zero_after_a_first_step_that_the_scaler_skips(domains, monkeypatch):
    real = torch.empty_like
    monkeypatch.setattr(torch, "empty_like", lambda *a, **k: real(*a, **k).fill_(7))
    pair = read_domain(domains / "source"), read_domain(domains / "target")
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**120)
    trainer = lightning.Trainer(
        accelerator="cpu",
        plugins=[MixedPrecision("16-mixed", "cpu", scaler)],
        max_steps=1,
        logger=False,
        enable_checkpointing=False,
    )
    data = PairedDataModule(*pair, batch_size=4, preprocessing=Preprocessing(8, 10))
    trainer.fit(SourceOnly(Backbone(Plain(), image_size=8), 3), data)
    assert scaler.get_scale() == 2.0**119, "the step was skipped"
    assert {float(s["momentum_buffer"].sum()) for s in trainer.optimizers[0].state.values()} == {0}


@without_gpu
def test_a_gpu_that_torch_cannot_use(domains, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    run = adapt(domains, trainer__accelerator="auto", trainer__max_steps=2)
    assert run.result["steps"] == 2 and "so the CPU is used" in caplog.text
    with pytest.raises(UdaError, match="torch cannot use the GPU"):
        adapt(domains, trainer__accelerator="gpu")
    args = "predict", f"checkpoint={run.folder}", f"images={domains / 'target'}"
    assert "so the CPU is used" in command(*args, before=list_a_gpu).err


def list_a_gpu():
    torch.cuda.device_count = lambda: 1


class Apple(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        value = function(*args, **kwargs or {})
        if isinstance(value, torch.Tensor):
            assert (value.device.type, value.dtype) != ("mps", torch.float64), function
        return value


def test_the_grassmann_loss_asks_an_apple_gpu_for_no_float64():
    with FakeTensorMode(), Apple():
        loss = grassmann_distance(*(torch.empty(4, 6, device="mps") for _ in range(2)))
    assert (loss.device.type, loss.dtype) == ("mps", torch.float32)


@pytest.mark.parametrize("gpus", ["0", "null"])
def test_a_slurm_job_without_gpus_has_one_task(domains, gpus):
    for name in ("sbatch", "srun"):
        Path(name).write_text('#!/bin/sh\ncp "$1" submitted\nexit 1\n')
        Path(name).chmod(0o755)
    args = "-m", "hydra/launcher=slurm", f"hydra.launcher.gpus_per_node={gpus}"
    command(*arguments(domains), *args, expect=1, PATH=f"{Path.cwd()}:{os.environ['PATH']}")
    script = Path("submitted").read_text()
    assert "--ntasks-per-node=1\n" in script and "--gpus" not in script


def srun(rank):
    names = {"NTASKS": 2, "STEP_NUM_TASKS": 2, "NNODES": 1, "NODEID": 0, "JOB_ID": 1}
    return {f"SLURM_{k}": str(v) for k, v in (names | {"PROCID": rank, "LOCALID": rank}).items()}


@pytest.mark.parametrize(("visible", "own"), [(1, 0), (2, 1)])
def test_a_slurm_task_takes_its_own_gpu(monkeypatch, visible, own):
    monkeypatch.setattr(os, "environ", os.environ | srun(1))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(devices, "can_use", lambda *_: True)
    placement = devices.place(settle(resolved(compose({"trainer": "ddp"}))).trainer)
    assert (placement.device, placement.processes) == (torch.device("cuda", own), 2)
    assert ("NCCL_P2P_DISABLE" in os.environ) == (visible == 1), (
        "NCCL must not reach for a hidden GPU"
    )


def test_gpus_without_nccl_meet_over_gloo(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(
        "uda.runs.training.trainer.Trainer", lambda **arguments: arguments["strategy"]
    )
    chosen = settle(resolved(compose({"trainer": "ddp"}))).trainer
    placement = devices.Placement("cuda", [0, 1], 1, "torchrun")
    assert (
        build_trainer(
            chosen, placement, SimpleNamespace(steps_within=lambda *_: 1)
        ).process_group_backend
        == "gloo"
    )


def test_two_tasks_of_srun_make_one_run(domains):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port().partition("=")[2]}
    call = sys.executable, "-m", "uda", *arguments(domains)
    tasks = [subprocess.Popen(call, env=os.environ | srun(rank) | meeting) for rank in (0, 1)]
    try:
        assert [task.wait(300) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    assert result(*run_folders())["world_size"] == 2


def test_wandb_must_finish_well_within_slurm_s_notice(domains, monkeypatch):
    limits, finish = [], wandb.Run.finish

    def watched(run, **arguments):
        limits.append(run.settings.finish_timeout)
        finish(run, **arguments)

    monkeypatch.setattr(wandb.Run, "finish", watched)
    adapt(domains, "source_only", logger="wandb", trainer__max_steps=1)
    wandb.teardown()
    assert len(limits) == 1 and 0 < limits[0] <= 90


def test_loader_workers_start_once_and_end_with_the_run(domains):
    before, seen = set(multiprocessing.active_children()), set()
    watch = LambdaCallback(
        on_train_batch_end=lambda *_: seen.update(multiprocessing.active_children())
    )
    pair = read_domain(domains / "source"), read_domain(domains / "target")
    data = PairedDataModule(*pair, preprocessing=Preprocessing(8, 10), num_workers=1)
    how = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=3, callbacks=[watch], **how)
    trainer.fit(SourceOnly(Backbone(Plain(), image_size=8), 3), data)
    (worker,) = seen - before
    assert not worker.is_alive()


def test_a_log_that_is_open_on_windows_stops_nothing(domains, monkeypatch):
    whole, replace = adapt(domains), Path.replace

    def as_on_windows(partial, path):
        if path.name == "metrics.csv" and path.exists():
            raise PermissionError(13, "Access is denied")
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert_same_run(adapt(domains, run_dir="watched").folder, whole.folder)


@without_gpu
def test_the_gpu_check_runs_every_step_on_a_cpu_and_says_so():
    call = sys.executable, ROOT / "benchmarks/gpu_check.py", "--methods", "drmea"
    subprocess.run(call, check=True)
    report = Path("gpu-check.txt").read_text()
    assert report.startswith("No usable GPU") and str(Path.cwd()) not in report
    for seen in ("1 methods finished", "resumed to step 6", "2 processes over gloo", "images/s"):
        assert seen in report


@pytest.mark.parametrize("operator", [None, lambda x, *_: x])
def test_a_torch_that_drops_or_changes_its_private_operator_is_noticed(operator, monkeypatch):
    assert linear.onednn_works() or not torch.backends.mkldnn.is_available()
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator, raising=False)
    assert not linear.onednn_works()
