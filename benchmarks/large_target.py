"""The quick recipe on synthetic features of 384 values: its time, peak memory and accuracy.

Reading and embedding images are left out, and so is the estimate. It runs on the first release too.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from PIL import Image
from torch import nn

import uda
from uda.commands.processes.tuning import tune_process
from uda.data import Domain, Sample
from uda.data.batches.inputs import Features
from uda.data.checks import match_classes

WIDTH, SOURCE_PER_CLASS = 384, 10
BLANK = partial(Image.new, "RGB", (8, 8))


def domain(name: str, rows: int, classes: int) -> Domain:
    names = list(map(str, range(classes)))
    digest = f"{name[0]}{{:015d}}".format
    samples = [
        Sample(f"{name}/{n}", names[n % classes], BLANK, digest(n).encode()) for n in range(rows)
    ]
    return Domain(name, samples, from_list=True)


def features(samples: Sequence[Sample], centres: torch.Tensor, shift: torch.Tensor) -> Features:
    """A class's centre, the target's shift, and noise."""
    labels = torch.tensor([int(sample.label) for sample in samples])
    rows = torch.randn(len(labels), WIDTH, generator=torch.Generator().manual_seed(len(labels)))
    for block, own in zip(rows.split(4096), labels.split(4096), strict=True):
        block += centres[own] + shift * samples[0].path.startswith("target")
    return Features(rows)


def measure(rows: int, classes: int, settings: dict[str, Any]) -> dict[str, float]:
    torch.manual_seed(0)
    embed = partial(features, centres=0.4 * torch.randn(classes, WIDTH), shift=torch.randn(WIDTH))
    pair = domain("source", SOURCE_PER_CLASS * classes, classes), domain("target", rows, classes)
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, WIDTH))
    checking, embedding = "uda.runs.training.assembly.check_task", "uda.runs.assembly.FeatureCache"
    if hasattr(uda, "evaluate"):  # A later release.
        checking, embedding = "uda.runs.task.check_task", "uda.runs.training.job.cached_features"
        settings = {"estimate": False} | settings
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch(checking, lambda task, *_: match_classes(task)),
        patch(embedding, lambda *_: embed),
    ):
        settings = {"run_dir": scratch, "dataset.image_size": 8} | settings
        started = time.monotonic()
        result = uda.adapt(*pair, backbone=backbone, settings=settings).result
    return {
        "seconds": time.monotonic() - started,
        "gigabytes": peak_bytes() / 1e9,
        "accuracy": result["target_accuracy"],
        "source_only": result["source_only"]["target_accuracy"],
    }


def peak_bytes() -> int:
    """On Linux, getrusage would count the peak of whichever process started this one."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("classes", type=int)
    parser.add_argument("--settings", type=json.loads, default={}, help="further ones, as JSON")
    options = parser.parse_args()
    tune_process()
    print(json.dumps(measure(options.rows, options.classes, options.settings)))
