"""Whole commands, from their start to their exit: cold, warm, from Python, and as a sweep."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from speed_parts import DEVICE
from timing import Row, race, seconds, spread
from torch.utils.flop_counter import FlopCounterMode

from uda.networks import Backbone
from uda.networks.backbones.engines import native_embeddings
from uda.networks.linear import HAS_ONEDNN
from uda.networks.running import images_per_batch

HERE = Path(__file__).absolute().parent
RELEASE, SIGLIP = "0283563", "google/siglip-base-patch16-224"
PRODUCTS, SIDE = 4, 2048
TYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "float16": torch.float16}


def python(*arguments: str | Path, code: Path | None = None) -> str:
    """In a folder of its own. `code` is a checkout to import uda from."""
    environment = os.environ | ({"PYTHONPATH": str(code)} if code else {})
    with tempfile.TemporaryDirectory() as folder:
        call = [sys.executable, *arguments]
        done = subprocess.run(call, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def embedding(rounds: int) -> Iterator[Row]:
    """SigLIP, against large matrix products in the same type."""
    device = torch.device(DEVICE)
    backbone = Backbone.create("huggingface", SIGLIP, frozen=True).to(device)
    images = torch.randn(images_per_batch(device), 3, 224, 224, device=device)
    backbone.network.model.set_attn_implementation("eager")  # The counter misses a CPU's fused one.
    with FlopCounterMode(display=False) as counter:
        backbone(images)
    backbone.network.model.set_attn_implementation("sdpa")
    for name in dict.fromkeys((native_embeddings(device)[0], "float32")):
        backbone.embed_in(name)
        with torch.no_grad():
            own, plain = race(lambda: backbone.infer(images), _products(name, device), rounds, 2)
        operations, most = counter.get_total_flops(), PRODUCTS * 2 * SIDE**3
        yield Row(
            f"Embedding in {name}, as a share of the matrix-product rate",
            f"{len(images) / statistics.median(own):.1f} images/s",
            f"{most / statistics.median(plain) / 1e9:.0f} GFLOP/s",
            spread([operations / a / (most / b) for a, b in zip(own, plain, strict=True)]),
        )


def cold(source: Path, target: Path, scratch: Path) -> Iterator[Row]:
    """Each is timed once, with an empty cache. The weights have been downloaded."""
    for name in (SIGLIP, "facebook/dinov2-small"):
        Backbone.create("huggingface", name)
    script = seconds(lambda: python(HERE / "plain_script.py", source, target))
    taken = {}
    has_faster = native_embeddings(torch.device(DEVICE))[0] != "float32"
    for name in ("auto", "float32") if has_faster else ("auto",):
        own = f"embedding={name}", f"cache_dir={scratch / name}", f"run_dir={scratch / name}_run"
        taken[name] = seconds(lambda own=own: python("-m", "uda", "adapt", source, target, *own))
        result = json.loads((scratch / f"{name}_run/result.json").read_text())
        measure = (
            f"Cold `uda adapt` in {result['embedding']}, {result['target_accuracy']:.1%} right"
        )
        yield _timed(f"{measure}, against the script", [taken[name]], [script])
    call = f"import uda; uda.adapt({str(source)!r}, {str(target)!r}, settings={{'cache_dir': 'c'}})"
    own = seconds(lambda: python("-c", call))
    yield _timed("Cold `uda.adapt`, against the command", [own], [taken["auto"]])
    model = scratch / "auto_run"
    call = f"import uda; list(uda.predict({str(model)!r}, {str(target)!r}))"
    command = seconds(
        lambda: python("-m", "uda", "predict", f"checkpoint={model}", f"images={target}")
    )
    yield _timed(
        "`model.predict`, against the command", [seconds(lambda: python("-c", call))], [command]
    )


def warm(source: Path, target: Path, scratch: Path, rounds: int) -> Iterator[Row]:
    """A first round that is not timed fills the cache."""
    for name in ("adapt", "check"):
        call = "-m", "uda", name, source, target, f"cache_dir={scratch / 'auto'}"
        times = race(lambda call=call: python(*call), lambda: python("-c", "import torch"), rounds)
        yield _timed(f"Warm `uda {name}`, against `import torch`", *times)


def sweep(root: Path, scratch: Path) -> Iterator[Row]:
    """The README's, for one seed. A first short one leaves the features in the usual cache."""
    call = "-m", "uda", "train", "-m", "experiment=office31_frozen", f"dataset.root={root}"
    call += ("save_model=false",)
    python(*call, "method=source_only", "trainer.max_steps=1")
    call += ("method=dann,rsda,drmea",)
    released = _released(scratch)
    said: list[str] = []
    before = seconds(lambda: said.append(python(*call, code=released)))
    taken = seconds(lambda: said.append(python(*call)))
    yield _timed(f"A frozen sweep of 18 jobs, against {RELEASE}", [taken], [before])
    for title in ("DANN", "(RSDA)", "DRMEA"):
        found = (re.findall(rf"{re.escape(title)}, .*\n.*accuracy: ([\d.]+)", own) for own in said)
        theirs, ours = (f"{statistics.fmean(map(float, own)):.1f}" for own in found)
        yield Row(f"Its mean accuracy: {title.strip('()')}", ours, theirs, "")


def _released(scratch: Path) -> Path:
    """From this repository's history."""
    folder = scratch / RELEASE
    for call in (("clone", HERE.parent, folder), ("-C", folder, "checkout", RELEASE)):
        subprocess.run(["git", *call], capture_output=True, check=True)
    (folder / "conf").rename(folder / "uda/conf")  # Where installing would put it.
    (folder / "pi_heif.py").write_text("from pillow_heif import *")  # What it imported for HEIC.
    return folder


def _products(embedding: str, device: torch.device) -> Callable[[], object]:
    rows = torch.randn(PRODUCTS * SIDE, SIDE, device=device).to(TYPES[embedding])
    ways = [lambda: rows @ rows[:SIDE]]
    if device.type == "cpu" and HAS_ONEDNN:  # Which is the faster depends on the processor.
        product = torch.ops.mkldnn._linear_pointwise
        ways.append(lambda: product(rows, rows[:SIDE], None, "none", [], ""))
    return min(ways, key=lambda way: seconds(way, 3))


def _timed(measure: str, ours: Sequence[float], other: Sequence[float]) -> Row:
    ratios = [theirs / own for own, theirs in zip(ours, other, strict=True)]
    shown = (f"{statistics.median(times):.1f} s" for times in (ours, other))
    return Row(measure, *shown, spread(ratios) if len(ratios) > 1 else f"{ratios[0]:.2f}")
