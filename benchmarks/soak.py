"""Kill runs at random moments, and check that none leaves damage or ends with another result."""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import torch

from uda import UdaError
from uda.callbacks.storage import read_checkpoint
from uda.commands.main import main
from uda.evaluation.records import RunFiles, read_json

# A checkpoint after every step, so that many kills land inside a write.
SHORT_RUN = "dataset.steps_per_epoch=6 trainer.max_epochs=5 trainer.checkpoint_minutes=0"
RECIPES = [
    "method=rsda",
    "method=drmea",
    "method=rsda method.schedule=staged dataset.num_workers=1",
    "method=dann selection=cluster_ami",
    "method=rsda trainer=ddp_cpu",
]

# Processes start from a server that has paid for the imports, so kills fall on the work.
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["uda.commands.train", "uda.commands.ranks", "sklearn.cluster"])


def attempt(recipe: str, run: RunFiles, kill: tuple[float, int] | None = None) -> bool:
    """Run to the end, or until the delay and signal in `kill`. Returns whether it was killed."""
    process = SERVER.Process(target=_train, args=(recipe, run.path))
    process.start()
    process.join(kill[0] if kill else None)
    if killed := process.is_alive():
        os.kill(process.pid, kill[1])
        process.join()
    elif process.exitcode:
        sys.exit(f"{recipe} failed:\n{(run.path.parent / 'log').read_text()}")
    return killed


def faults_after_kill(run: RunFiles) -> list[str]:
    faults = []
    for checkpoint in (run.last, run.model):
        try:
            if checkpoint.exists():
                read_checkpoint(checkpoint)
        except UdaError:
            faults.append("broken checkpoints")
    own = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(run.path.parent)]
    for stray in psutil.wait_procs(own, timeout=10)[1]:
        if stray.status() != psutil.STATUS_ZOMBIE:
            faults.append("stray processes")
            print(f"Stray, {stray.status()}: {' '.join(stray.cmdline())[:120]}", flush=True)
            stray.kill()
    return faults


def is_same(first: RunFiles, second: RunFiles) -> bool:
    weights, others = (read_checkpoint(run.model)["state_dict"] for run in (first, second))
    results = [read_json(run.result) | {"seconds": 0} for run in (first, second)]
    return (
        all(torch.equal(weights[name], others[name]) for name in weights)
        and results[0] == results[1]
        and first.metrics.read_bytes() == second.metrics.read_bytes()
        and first.predictions.read_bytes() == second.predictions.read_bytes()
    )


def soak(recipe: str, kills: int, scratch: Path, rng: random.Random) -> Counter[str]:
    counts: Counter[str] = Counter()
    started = time.monotonic()
    attempt(recipe, unbroken := RunFiles(tempfile.mkdtemp(dir=scratch)))
    duration = time.monotonic() - started
    while counts["kills"] < kills:
        run = RunFiles(tempfile.mkdtemp(dir=scratch))
        while counts["kills"] < kills and not run.result.exists():
            number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
            if attempt(recipe, run, (rng.uniform(0, 0.8 * duration), number)):
                counts.update(["kills", number.name, *faults_after_kill(run)])
                counts["kills with a checkpoint on disk"] += run.last.exists()
        attempt(recipe, run)
        counts.update(["runs"] if is_same(unbroken, run) else ["runs", "different results"])
    return counts


def _train(recipe: str, folder: Path) -> None:
    # Loader workers start as they do under `uda train`, and not from a second fork server.
    multiprocessing.set_start_method(None, force=True)
    os.chdir(folder.parent)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    main(["train", *SHORT_RUN.split(), *recipe.split(), f"run_dir={folder}", "cache_dir=cache"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills-per-recipe", type=int, default=10)
    kills, rng, total = parser.parse_args().kills_per_recipe, random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        attempt("trainer.max_steps=1", RunFiles(Path(scratch) / "warm-up"))
        for recipe in RECIPES:
            total.update(counts := soak(recipe, kills, Path(scratch), rng))
            print(f"{recipe}: {dict(counts)}", flush=True)
    faults = {n: total[n] for n in ("broken checkpoints", "stray processes", "different results")}
    print(f"In all: {dict(total) | faults}")
    sys.exit(any(faults.values()))
