"""Start-up, refresh and memory of whole RSDA runs on 4,000 and on 40,000 small images."""

import logging
import multiprocessing
import resource
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from digit_folders import write_class_folders
from timing import Row, now, seconds, spread

import uda
from uda.commands.processes.tuning import tune_process
from uda.methods import RSDA

SIZES = 4_000, 40_000
MOMENTS: dict[str, float] = {}


class TimedRSDA(RSDA):
    def on_train_start(self) -> None:
        super().on_train_start()
        MOMENTS["first step"] = now()
        MOMENTS["refresh"] = seconds(lambda: self.pseudo_labels.refresh(self.outputs_for("target")))


def scaling(scratch: Path, rounds: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for size in SIZES:
        for domain in ("source", "target"):
            images = rng.integers(0, 256, (size // 2, 32, 32), np.uint8)
            write_class_folders(images, np.arange(size // 2) % 10, scratch / str(size) / domain)
    folders = [scratch / str(size) for size in SIZES] * rounds
    # A spawned process would report this one's peak memory as its own.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        figures = np.array(pool.map(_run, folders, chunksize=1)).reshape(rounds, 2, 3)
    names = {"Start-up": "s", "Refresh": "s", "Peak memory": "MB"}
    for column, (name, unit) in enumerate(names.items()):
        small, large = figures[:, :, column].T
        shown = (f"{statistics.median(values):.1f} {unit}" for values in (large, small))
        yield Row(f"{name}, 40,000 images over 4,000", *shown, spread(large / small))


def _run(folder: Path) -> tuple[float, float, float]:
    """In a fresh process with a cold cache. Start-up runs from the call to the first step."""
    tune_process()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as output:
        places = {"cache_dir": f"{output}/cache", "run_dir": f"{output}/run"}
        settings: dict[str, Any] = places | {"trainer.max_steps": 2, "backbone.frozen": False}
        called, domains = now(), (folder / "source", folder / "target")
        uda.adapt(*domains, method=TimedRSDA, backbone="small_cnn", settings=settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6
    return MOMENTS["first step"] - called, MOMENTS["refresh"], megabytes
