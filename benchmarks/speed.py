"""Print the table of docs/performance.md. Uses a CUDA GPU if there is one.

The parts `embedding`, `cold` and `warm` download the default recipe's weights. `sweep` needs
Office-31 and this repository's git history.
"""

import argparse
import logging
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import speed_adapting
import speed_parts
import speed_review
import speed_scaling
import speed_training
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from timing import Row, seconds

from uda.commands.processes.tuning import tune_process
from uda.runs.training.trainer import automatic_precision

PARTS = (
    *("embedding", "cold", "warm", "sweep", "review"),
    *("fine_tuning", "epoch", "frozen", "input", "grassmann", "em", "scaling", "help"),
)


def rows(part: str, folders: list[Path], scratch: Path, batch_size: int | None) -> Iterator[Row]:
    amazon, webcam, dslr = folders
    match part:
        case "embedding":
            yield from speed_adapting.embedding(5)
        case "cold":
            yield from speed_adapting.cold(*some_of(amazon, webcam, scratch), scratch)
        case "warm":
            yield from speed_adapting.warm(*some_of(amazon, webcam, scratch), scratch, 3)
        case "sweep" if amazon != webcam:
            root = next(folder for folder in amazon.parents if folder in webcam.parents)
            yield from speed_adapting.sweep(root, scratch)
        case "review":
            yield from speed_review.review(scratch)
        case "fine_tuning":
            for name in ("source_only", "dann", "rsda", "drmea"):
                # At DRMEA's 50 + 50 images, the two sides together overflow 24 GB of memory.
                fitting = 32 if (name, speed_parts.DEVICE) == ("drmea", "cpu") else None
                size = batch_size or fitting
                yield from speed_training.fine_tuning(name, folders[:2], scratch, size, 3)
        case "epoch":
            yield from speed_training.epoch([webcam, dslr], scratch, batch_size)
        case "frozen":
            for name in ("rsda", "drmea"):
                yield from speed_training.frozen(name, folders[:2], scratch, 5)
        case "input":
            yield from speed_parts.input_pipeline(dslr, scratch, 5)
        case "grassmann":
            yield from speed_parts.grassmann(7)
        case "em":
            yield from speed_parts.mixture(7)
        case "scaling":
            yield from speed_scaling.scaling(scratch, 2)
        case "help":
            call = sys.executable, "-m", "uda", "--help"
            taken = seconds(lambda: subprocess.run(call, capture_output=True, check=True), 5)
            yield Row("`uda --help`", f"{taken:.2f} s", "", "")


def some_of(source: Path, target: Path, scratch: Path) -> list[Path]:
    """Copies of about 300 images of each."""
    copies = [scratch / "source", scratch / "target"]
    for folder, copy in zip((source, target), copies, strict=True):
        files = sorted(folder.glob("*/*"))
        for row in np.linspace(0, len(files) - 1, min(len(files), 300)).astype(int):
            (copy / files[row].parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(files[row], copy / files[row].parent.name)
    return copies


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.processor()


def stand_in_photographs(folder: Path, count: int, side: int) -> Path:
    """Crops of scikit-learn's two photographs, as JPEGs in 31 classes."""
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    for number in range(count):
        left, place = rng.integers(200), folder / str(number % 31)
        place.mkdir(parents=True, exist_ok=True)
        crop = Image.fromarray(photographs[number % 2][number % 124 :, left : left + 427])
        crop.resize((side, side)).save(place / f"{number}.jpg")
    return folder


def stand_ins(scratch: Path, is_on_gpu: bool) -> list[Path]:
    """As large as amazon's images and dslr's. A GPU's loaders need many to stay busy."""
    small = stand_in_photographs(scratch / "small", 1240 if is_on_gpu else 124, 300)
    return [small, small, stand_in_photographs(scratch / "large", 124, 1000)]


def office31_folders(root: Path) -> list[Path]:
    domains = [root.absolute() / name for name in ("amazon", "webcam", "dslr")]
    return [path / "images" if (path / "images").is_dir() else path for path in domains]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--office31", type=Path, help="without it, stand-in photographs are used")
    parser.add_argument("--batch-size", type=int, help="for fine-tuning; default: each method's")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--brief", action="store_true", help="RSDA's fine-tuning alone")
    options = parser.parse_args()
    tune_process()
    logging.disable(logging.WARNING)  # About the data, which here only has to cost the right time.
    torch.manual_seed(0)
    device = speed_parts.DEVICE
    name = torch.cuda.get_device_name() if device == "cuda" else processor()
    threads, precision = torch.get_num_threads(), automatic_precision(device)
    print(f"{name}, {threads} threads, {precision}, torch {torch.__version__}\n")
    print("| Measure | uda | Other | Ratio: median (range) |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        folders = (
            office31_folders(options.office31)
            if options.office31
            else stand_ins(Path(scratch), is_on_gpu=device == "cuda")
        )
        given = Path(scratch), options.batch_size
        every = (row for part in options.only for row in rows(part, folders, *given))
        brief = speed_training.fine_tuning(
            "rsda", folders[:2], *given, 3 if device == "cuda" else 1
        )
        for row in brief if options.brief else every:
            print(f"| {' | '.join(row)} |", flush=True)
