"""Check this machine in under ten minutes, with no network and no dataset, and write a report.

With no usable GPU, the same steps run on the CPU at a small size.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from digit_folders import write_class_folders
from sklearn.datasets import load_digits

from uda.commands.processes.capacity import free_memory, usable_cores
from uda.runs.config.compose import choices
from uda.runs.devices import can_use
from uda.storage.checkpoints import read_checkpoint
from uda.storage.run_files import RunFiles, read_json

ROOT = Path(__file__).parents[1]
SECONDS, GPU_BYTES_A_JOB = 570, 6_000_000_000
PACKAGES = "uda-lightning", "torch", "torchvision", "lightning", "timm", "transformers"
OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline"}


class Check:
    """Each step returns what it saw, or raises."""

    def __init__(self, scratch: Path, methods: list[str], office31: Path | None) -> None:
        self.scratch, self.methods, self.deadline = scratch, methods, time.monotonic() + SECONDS
        self.office31 = office31
        usable = torch.cuda.device_count() and can_use("cuda", is_optional=True)
        self.gpus = torch.cuda.device_count() if usable else 0
        # Small jobs leave a GPU idle, so several share it.
        room = self.gpus and self.gpus * torch.cuda.mem_get_info()[0] // GPU_BYTES_A_JOB
        self.at_once = max(1, min(room, usable_cores() // 2, free_memory() // GPU_BYTES_A_JOB))
        # An EfficientNet, whose batch norms hold its activations.
        network, size, batch = ("efficientnet_b0", 128, 32) if self.gpus else ("tinynet_e", 32, 8)
        digits, count = load_digits(), 800 if self.gpus else 50
        for name, rows in (("source", slice(count)), ("target", slice(count, 2 * count))):
            images = (15 * digits.images[rows]).astype("uint8")
            write_class_folders(images, digits.target[rows], scratch / name)
        self.train = [
            *(sys.executable, "-m", "uda", "train", "dataset=custom", "cache_dir=cache"),
            *("dataset.source=source", "dataset.target=target", "backbone.frozen=false"),
            *("backbone=timm", f"backbone.name={network}", "backbone.pretrained=false"),
            *(f"dataset.image_size={size}", f"dataset.batch_size={batch}", "trainer.max_epochs=3"),
            f"dataset.steps_per_epoch={10 if self.gpus else 2}",
            f"trainer.accelerator={'gpu' if self.gpus else 'cpu'}",
        ]

    def start(self, *command: str | Path) -> subprocess.Popen[bytes]:
        with open(self.scratch / "log", "w") as log:
            how = {"stdout": log, "stderr": log, "env": os.environ | OFFLINE, "cwd": self.scratch}
            return subprocess.Popen(command, start_new_session=True, **how)

    def call(self, *command: str | Path) -> list[str]:
        process = self.start(*command)
        try:
            process.wait(self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            raise RuntimeError("The time ran out.") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        lines = (self.scratch / "log").read_text(errors="replace").splitlines()
        if process.returncode:
            raise RuntimeError("\n".join(lines[-15:]))
        return lines

    def cuda_tests(self) -> str:
        shared = f"--numprocesses={self.at_once if self.gpus else 0}"
        return self.call(sys.executable, "-m", "pytest", "-q", shared, ROOT / "tests/test_cuda.py")[
            -1
        ]

    def fine_tune(self, precision: str) -> str:
        sweep = "-m", f"method={','.join(self.methods)}", f"runs_root={precision}"
        sweep += (f"hydra.launcher.n_jobs={self.at_once}",)
        self.call(*self.train, *sweep, f"trainer.precision={precision}")
        results = [read_json(file) for file in self.scratch.glob(f"{precision}/*/result.json")]
        if len(results) != len(self.methods):
            raise RuntimeError(f"{len(results)} of {len(self.methods)} runs finished.")
        return f"{len(results)} methods finished, in {results[0]['precision']}"

    def kill_and_resume(self) -> str:
        command = *self.train, "run_dir=killed", "trainer.checkpoint_minutes=0"
        run = RunFiles(self.scratch / "killed")
        process = self.start(*command)
        while not run.last.exists() and process.poll() is None and time.monotonic() < self.deadline:
            time.sleep(0.01)
        process.kill()
        process.wait()
        step = read_checkpoint(run.last)["global_step"]
        if not any(line.startswith("Resuming") for line in self.call(*command)):
            raise RuntimeError("The run did not resume.")
        return f"killed after step {step}, and resumed to step {read_json(run.result)['steps']}"

    def ddp(self) -> str:
        if self.gpus == 1:
            return "not run, since there is one GPU"
        self.call(*self.train, "trainer.devices=2", "run_dir=ddp")
        processes = read_json(RunFiles(self.scratch / "ddp").result)["world_size"]
        return f"{processes} processes over {'NCCL' if self.gpus else 'gloo'}"

    def speed(self) -> str:
        small = ["--batch-size", "2"] * (not self.gpus)
        images = ["--office31", self.office31.absolute()] if self.office31 else []
        lines = self.call(sys.executable, ROOT / "benchmarks/speed.py", "--brief", *small, *images)
        return "\n".join(["", *(line for line in lines if line.startswith("| "))])

    def steps(self) -> dict[str, Callable[[], str]]:
        return {
            "CUDA tests": self.cuda_tests,
            "Fine-tuning in bf16-mixed": partial(self.fine_tune, "bf16-mixed"),
            "Fine-tuning in 16-mixed": partial(self.fine_tune, "16-mixed"),
            "Kill and resume": self.kill_and_resume,
            "DDP": self.ddp,
            "Speed": self.speed,
        }


def machine(gpus: int) -> list[str]:
    names = json.dumps([torch.cuda.get_device_name(number) for number in range(gpus)])
    on_cpu = "No usable GPU: the steps ran on the CPU at a small size, and say nothing of GPUs."
    return [
        f"GPUs: {names}, CUDA {torch.version.cuda}" if gpus else on_cpu,
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        ", ".join(f"{name} {version(name)}" for name in PACKAGES),
    ]


def main(output: Path, methods: list[str], office31: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        check, failed = Check(Path(scratch), methods, office31), False
        print(*(lines := machine(check.gpus)), sep="\n", flush=True)
        for name, step in check.steps().items():
            started = time.monotonic()
            try:
                outcome = step()
            except Exception as error:
                outcome, failed = f"FAILED\n{error}", True
            for path, short in ((scratch, "."), (ROOT, "."), (Path.home(), "~")):
                outcome = outcome.replace(str(path), short)
            lines.append(f"\n{name} ({time.monotonic() - started:.0f} s): {outcome}")
            print(lines[-1], flush=True)
            output.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"\nWrote {output}")
    return not failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.txt"))
    trained = [name for name in choices("method") if name not in ("recipe", "distill")]
    parser.add_argument("--methods", nargs="+", default=trained)
    parser.add_argument("--office31", type=Path, help="to time its images, in place of stand-ins")
    options = parser.parse_args()
    sys.exit(not main(options.output, options.methods, options.office31))
