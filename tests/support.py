"""Tiny data, tiny runs, and the command line as a real process."""

import csv
import json
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

import uda
from uda.commands.main import main

ROOT = Path(__file__).parents[1]
OFFICE31 = ROOT.parent / "shared/data/office31"
needs_office31 = pytest.mark.skipif(not OFFICE31.is_dir(), reason=f"no Office-31 at {OFFICE31}")

CLASSES = ("ant", "bee", "cat")
TINY = {
    "backbone.name": "tiny.Net",
    "backbone.pretrained": False,
    "backbone.frozen": False,
    "dataset.image_size": 8,
    "dataset.batch_size": 6,
    "dataset.steps_per_epoch": 4,
    "dataset.crop": "resized",
    "dataset.flip": True,
    "trainer.max_epochs": 4,
    "trainer.accelerator": "cpu",
    "trainer.log_every_n_steps": 1,
    "cache_dir": "cache",
    "estimate": False,
    "report": False,
}
_NARROW = {"method.discriminator_width": 8}
_STAGES = {"method.first_phase_steps": 8, "method.stages": 2, "method.stage_steps": 4}
VARIANTS = {
    "source_only": ("source_only", {}),
    "dann": ("dann", _NARROW),
    "rsda": ("rsda", _NARROW),
    "rsda_staged": ("rsda", _NARROW | _STAGES | {"method.schedule": "staged"}),
    "rsda_mstn": ("rsda_mstn", _NARROW),
    # Align is divided by width², so layers 50 times narrower need a 2,500th of the weight.
    "drmea": ("drmea", {"method.widths": [16, 12], "method.alignment_weight": 2}),
    "cdan": ("cdan", _NARROW),
    "mcc": ("mcc", {}),
    "self_training": ("self_training", {}),
    "dan": ("dan", {}),
    "jan": ("jan", {}),
    "mcd": ("mcd", {"method.classifier_width": 32, "method.generator_steps": 1}),
    "mdd": ("mdd", {"method.classifier_width": 32}),
    "bsp": ("bsp", _NARROW),
    "shot": ("shot", {}),
    "atdoc": ("atdoc", {}),
    "aad": ("aad", {}),
    "sdat": ("sdat", _NARROW),
    "mic": ("mic", _NARROW | {"method.mask_ratio": 0.3}),
    "fixmatch": ("fixmatch", {"method.threshold": 0.5}),
    "mean_teacher": ("mean_teacher", {"method.threshold": 0.5}),
}


def write_images(folder, count, colour=0, seed=0, suffix=".png", prefix=""):
    """Noise in which one colour channel, the class, is brighter."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([seed, colour])
    for number in range(count):
        pixels = rng.integers(0, 120, (12, 12, 3)) + 8 * (seed % 4)
        pixels[..., colour % 3] += 100
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{prefix}{number:02d}{suffix}")


def write_domains(root):
    for seed, (domain, count) in enumerate({"source": 10, "target": 7}.items()):
        for colour, name in enumerate(CLASSES):
            write_images(root / domain / name, count, colour, seed, prefix=name)
    return root


def adapt(domains, variant="rsda", target=None, **settings):
    """A tiny run in this process. A double underscore in a keyword stands for a dot."""
    method, own = VARIANTS[variant]
    settings = TINY | own | {key.replace("__", "."): value for key, value in settings.items()}
    source, target = domains / "source", target or domains / "target"
    return uda.adapt(source, target, method=method, backbone="python", settings=settings)


def arguments(domains, variant="rsda"):
    """The same run as `adapt`, for `uda train`."""
    method, own = VARIANTS[variant]
    folders = {f"dataset.{name}": domains / name for name in ("source", "target")}
    settings = {
        "method": method,
        "dataset": "custom",
        "backbone": "python",
        **folders,
        **TINY,
        **own,
    }
    return ["train", *(f"{key}={value}" for key, value in settings.items())]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [
        "support",
        "uda.commands.train",
        "uda.commands.adapt",
        "uda.commands.predict",
        "uda.commands.report",
        "uda.runs.fitting",
        "uda.runs.training.learner",
        "uda.reports.files",
        "forked_ranks",
        "tiny",  # So that its backbones are in use, and a model on one needs no trust=.
        "torchvision.transforms.v2",
        "sklearn.manifold",
        "sklearn.cluster",
        "sklearn.linear_model",
    ]
)


def start(*args, before=None, **environment):
    """Start `uda` in its own process, forked from a server that has paid for the imports."""
    logs = Path(tempfile.mkdtemp(dir=os.getcwd(), prefix=".log-"))
    call = list(map(str, args)), os.getcwd(), os.environ | environment, logs, before
    process = _SERVER.Process(target=_child, args=call)
    process.start()
    return process, logs


def wait(process, logs):
    process.join(300)
    process.kill()
    return Outcome(process.exitcode, (logs / "out").read_text(), (logs / "err").read_text())


def command(*args, expect=0, **options):
    outcome = wait(*start(*args, **options))
    assert outcome.code == expect, outcome.out + outcome.err
    assert "Traceback" not in outcome.err or expect == -9, outcome.err
    return outcome


def _child(args, folder, environment, logs, before):
    os.chdir(folder)
    os.environ.update(environment)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(logs / name, os.O_WRONLY | os.O_CREAT), descriptor)
    if before:
        before()
    main(args)


def read_csv(path):
    with open(path, newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
        return list(csv.DictReader(file))


def result(folder):
    return json.loads((Path(folder) / "result.json").read_text())


def state(folder, name="model"):
    return torch.load(Path(folder) / f"checkpoints/{name}.ckpt", weights_only=True)["state_dict"]


def assert_same_weights(first, second):
    """Buffers too, which hold the pseudo-labels, the mixture and the anchors."""
    names = [file.stem for file in Path(first).glob("checkpoints/*.ckpt")]
    assert names
    for name in names:
        torch.testing.assert_close(state(first, name), state(second, name), rtol=0, atol=0)


def assert_same_run(first, second):
    assert_same_weights(first, second)
    for name in ("metrics.csv", "predictions.csv"):
        assert (Path(first) / name).read_text() == (Path(second) / name).read_text()
    assert result(first) | {"seconds": 0} == result(second) | {"seconds": 0}
