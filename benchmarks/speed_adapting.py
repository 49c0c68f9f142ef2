"""Whole commands, from their start to their exit: cold, warm, and on large targets."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from speed_parts import DEVICE
from timing import Row, race, seconds, spread
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from uda.choices import Embedding
from uda.networks import Backbone
from uda.networks.backbones.engines import build_engine, native_embeddings
from uda.networks.running import images_per_batch

HERE = Path(__file__).absolute().parent
RELEASE = "1aa2951"
PRODUCTS, SIDE = 4, 2048
TYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "float16": torch.float16}


def python(*arguments: str | Path, code: Path | None = None) -> str:
    """In a folder of its own. `code` is a checkout to import uda from."""
    environment = os.environ | ({"PYTHONPATH": str(code)} if code else {})
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def released(scratch: Path) -> Path:
    """The first release, from this repository's history."""
    if not (folder := scratch / RELEASE).exists():
        for call in (("clone", HERE.parent, folder), ("-C", folder, "checkout", RELEASE)):
            subprocess.run(["git", *call], capture_output=True, check=True)
        (folder / "conf").rename(folder / "uda/conf")  # Where installing would put it.
    return folder


def embedding(rounds: int) -> Iterator[Row]:
    """Against large matrix products in the same type."""
    device = torch.device(DEVICE)
    backbone = Backbone.create("huggingface", "facebook/dinov2-small", frozen=True).to(device)
    images = torch.randn(images_per_batch(device), 3, 224, 224, device=device)
    backbone.network.model.set_attn_implementation("eager")  # The counter misses a CPU's fused one.
    with FlopCounterMode(display=False) as counter:
        backbone(images)
    backbone.network.model.set_attn_implementation("sdpa")
    for name in native_embeddings(device):
        backbone.embed_in(name)
        own, plain = race(lambda: backbone.infer(images), _products(name, device), rounds, 2)
        operations, most = counter.get_total_flops(), PRODUCTS * 2 * SIDE**3
        yield Row(
            f"Embedding in {name}, as a share of the matrix-product rate",
            f"{len(images) / statistics.median(own):.1f} images/s",
            f"{most / statistics.median(plain) / 1e9:.0f} GFLOP/s",
            spread([operations / a / (most / b) for a, b in zip(own, plain, strict=True)]),
        )


def cold(source: Path, target: Path) -> Iterator[Row]:
    """Each is timed once, with an empty cache. The weights have been downloaded."""
    Backbone.create("timm", "resnet18.a1_in1k")
    script = seconds(lambda: python(HERE / "plain_script.py", source, target))
    others = native_embeddings(torch.device(DEVICE))[1:-1]
    plain = [["estimate=false", f"embedding={name}"] for name in ("auto", *others)]
    for settings in (*plain, ["estimate=true"]):
        call = *_quick(source, target), "cache_dir=cache", *settings
        own = seconds(lambda call=call: python(*call))
        yield _timed(f"Cold, {' '.join(settings)}, against the script", [own], [script])


def warm(source: Path, target: Path, scratch: Path, rounds: int) -> Iterator[Row]:
    """Both use the usual cache, which a first round that is not timed fills."""
    code = released(scratch)

    def before() -> None:
        with tempfile.TemporaryDirectory() as run:
            python(*_quick(source, target), f"run_dir={run}", code=code)
            python("-m", "uda", "report", run, code=code)

    times = race(lambda: python("-m", "uda", "adapt", source, target), before, rounds)
    yield _timed(f"Warm `uda adapt`, against train and report at {RELEASE}", *times)


def large_targets(scratch: Path) -> Iterator[Row]:
    def measured(rows: int, classes: int, code: Path | None = None) -> dict[str, float]:
        return json.loads(python(HERE / "large_target.py", str(rows), str(classes), code=code))

    def row(measure: str, ours: dict[str, float], other: dict[str, float], power: int) -> Row:
        shown = "{seconds:.0f} s, {gigabytes:.1f} GB, {accuracy:.1%} right".format
        ratio = (ours["seconds"] / other["seconds"]) ** power
        return Row(measure, shown(**ours), shown(**other), f"{ratio:.2f}")

    yield row("A million rows over 100,000", measured(10**6, 100), measured(10**5, 100), 1)
    pair = measured(50_000, 2000), measured(50_000, 2000, released(scratch))
    yield row(f"2,000 classes and 50,000 rows, against {RELEASE}", *pair, -1)


def _products(embedding: Embedding, device: torch.device) -> Callable[[], object]:
    squares = torch.randn(PRODUCTS, SIDE, SIDE, device=device)
    if embedding == "int8":
        return partial(build_engine(nn.Linear(SIDE, SIDE, bias=False), "int8", squares), squares)
    rows = squares.flatten(0, 1).to(TYPES[embedding])
    return lambda: rows @ rows[:SIDE]


def _quick(source: Path, target: Path) -> list[str]:
    domains = f"dataset.source={source}", f"dataset.target={target}"
    return ["-m", "uda", "train", "experiment=quick", *domains]


def _timed(measure: str, ours: Sequence[float], other: Sequence[float]) -> Row:
    ratios = [theirs / own for own, theirs in zip(ours, other, strict=True)]
    shown = (f"{statistics.median(times):.1f} s" for times in (ours, other))
    return Row(measure, *shown, spread(ratios) if len(ratios) > 1 else f"{ratios[0]:.2f}")
