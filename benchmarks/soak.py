"""Kill runs at random moments of every phase, and check that none leaves damage or ends otherwise.

`quick` and `best` run on their real backbones, from an empty cache, on a few of the demo's digits.
"""

import argparse
import functools
import importlib
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil
import torch

from uda import UdaError
from uda.commands.main import main
from uda.data.demo import demo
from uda.storage.checkpoints import read_checkpoint
from uda.storage.run_files import RunFiles, read_json

# A checkpoint after every step, so that many kills land inside a write.
SHORT_RUN = "dataset.steps_per_epoch=10 trainer.max_epochs=3 trainer.checkpoint_minutes=0"
RECIPES = {
    "quick": "adapt source target experiment=quick",
    "best": "adapt source target",
    "rsda": "train method=rsda method.schedule=staged dataset.num_workers=1",
    "drmea": "train method=drmea selection=cluster_ami",
    "ddp": "train method=rsda trainer=ddp_cpu",
}
# The call with which each phase begins. Ranks are other processes, so theirs count as start-up.
PHASES = {
    "embedding": "uda.runs.job:views_of",
    "training": "uda.runs.training.learner:build_trainer",
    "ending": "uda.runs.training.learner:end_training",
    "studying": "uda.runs.studying:study",
    "writing": "uda.runs.outputs.results:write_questions",
}
FAULTS = "broken files", "stray processes", "different results", "false successes"

# Processes start from a server that has paid for the imports, so kills fall on the work.
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [
        *(
            "uda.api",
            "uda.commands.train",
            "uda.commands.processes.ranks",
            "uda.reports.files",
            "timm",
        ),
        *("sklearn.cluster", "transformers.models.dinov2.modeling_dinov2"),
        "transformers.models.auto.image_processing_auto",
    ]
)


def phases_of(run: RunFiles) -> list[tuple[str, float]]:
    lines = (run.path.parent / "phases").read_text().splitlines()
    return [(name, float(at)) for name, at in map(str.split, lines)]


def attempt(recipe: str, run: RunFiles, kill: tuple[str, float, int] | None = None) -> int:
    """Run to the end, or send a signal some seconds into a phase. Returns the exit code."""
    (run.path.parent / "phases").write_text("")
    (process := SERVER.Process(target=_train, args=(recipe, run.path))).start()
    if kill:
        phase, delay, number = kill
        while process.is_alive() and phase not in dict(phases_of(run)):
            time.sleep(0.005)
        process.join(delay)
        if process.is_alive():
            os.kill(process.pid, number)
    process.join()
    if process.exitcode not in (0, -9, -15, 143):
        sys.exit(f"{recipe} failed:\n{(run.path.parent / 'log').read_text()}")
    return process.exitcode


def faults_after_kill(run: RunFiles) -> list[str]:
    faults = []
    readers = dict.fromkeys((run.last, run.model, run.diagnostics), read_checkpoint)
    readers |= dict.fromkeys((run.result, run.identity_file), read_json)
    readers[run.metrics] = lambda _: run.curves()
    for file, read in readers.items():
        try:
            if file.exists():
                read(file)
        except UdaError:
            faults.append("broken files")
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
    tables = [
        [f.read_bytes() for f in (r.metrics, r.predictions, r.review)] for r in (first, second)
    ]
    return (
        all(torch.equal(weights[name], others[name]) for name in weights)
        and (results[0], tables[0]) == (results[1], tables[1])
        and first.report.exists() == second.report.exists()
    )


def soak(recipe: str, kills: int, scratch: Path, rng: random.Random) -> Counter[str]:
    def fresh(name: str) -> RunFiles:
        for folder in (name, "cache"):
            shutil.rmtree(scratch / folder, ignore_errors=True)
        return RunFiles(scratch / name)

    attempt(recipe, unbroken := fresh("unbroken"))
    names, starts = zip(*phases_of(unbroken), strict=True)
    ends = *starts[1:], time.time()
    lengths = {name: end - start for name, start, end in zip(names, starts, ends, strict=True)}
    counts: Counter[str] = Counter()
    while counts["kills"] < kills:
        run = fresh("killed")
        for phase, length in lengths.items():
            if counts["kills"] < kills and not run.result.exists():
                number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
                if attempt(recipe, run, (phase, rng.uniform(0, length), number)):
                    reached = phases_of(run)[-1][0]
                    counts.update(["kills", number.name, f"in {reached}", *faults_after_kill(run)])
                elif not run.result.exists():
                    counts["false successes"] += 1
        attempt(recipe, run)
        counts.update(["runs"] if is_same(unbroken, run) else ["runs", "different results"])
    return counts


def write_digits(scratch: Path) -> None:
    for name, domain in demo().splits.items():
        for label in "017":
            (folder := scratch / name / label).mkdir(parents=True)
            for row, sample in enumerate([s for s in domain.samples if s.label == label][:5]):
                sample.open().save(folder / f"{row}.png")


def _train(recipe: str, folder: Path) -> None:
    # Loader workers start as they do under `uda train`, and not from a second fork server.
    multiprocessing.set_start_method(None, force=True)
    os.chdir(folder.parent)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    for phase, place in PHASES.items():
        module, name = importlib.import_module(place.partition(":")[0]), place.partition(":")[2]
        setattr(module, name, functools.partial(_enter, phase, getattr(module, name)))
    _enter("start-up", lambda: None)
    short = SHORT_RUN if recipe.startswith("train") else ""
    main([*recipe.split(), *short.split(), f"run_dir={folder}", "cache_dir=cache"])


def _enter(phase: str, function: Callable, *args: object, **kwargs: object) -> object:
    if phase not in Path("phases").read_text():
        with open("phases", "a") as file:
            file.write(f"{phase} {time.time()}\n")
    return function(*args, **kwargs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=["quick", "best"])
    parser.add_argument("--kills-per-recipe", type=int, default=100)
    options, total = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as name:
        write_digits(scratch := Path(name))
        for recipe in options.recipes:
            counts = soak(RECIPES[recipe], options.kills_per_recipe, scratch, random.Random(0))
            total.update(counts)
            print(f"{recipe}: {dict(sorted(counts.items()))}", flush=True)
    print(faults := {name: total[name] for name in FAULTS})
    sys.exit(any(faults.values()))
