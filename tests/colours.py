"""Domains of plain colours, and the recommended recipes on backbones that need no download."""

import csv
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from support import read_csv

import uda

COLOURS = {
    "red": (200, 50, 50),
    "green": (50, 200, 50),
    "blue": (50, 50, 200),
    "yellow": (210, 210, 30),
    "cyan": (30, 210, 210),
    "white": (230, 230, 230),
}
KNOWN = "blue", "green", "red"
SMALL = {
    "trainer.accelerator": "cpu",
    "cache_dir": "cache",
    "report": False,
}
# With these, the experiments train a head by self-training.
TRAINED = {"dataset.batch_size": 16, "dataset.steps_per_epoch": 40, "trainer.max_epochs": 1}
TRAINED |= {"method": "self_training", "method.lr": 0.05}
RECIPES = {
    "quick": {
        "backbone": "python",
        "backbone.name": "tiny.Quarters",
        "dataset.image_size": 8,
        "second_opinion.library": "python",
        "second_opinion.name": "tiny.Bands",
        "second_opinion.image_size": 16,
    },
    "best": {
        "backbone.library": "python",
        "backbone.name": "tiny.Quarters",
        "backbone.second.library": "python",
        "backbone.second.name": "tiny.Bands",
        "backbone.second.image_size": 16,
        "dataset.image_size": 18,
    },
}


def paint(root, names=KNOWN, count=12, tint=0, noise=8, seed=0):
    """A folder for each colour. `noise` moves an image's whole colour, and `tint` a domain's."""
    for name in names:
        (folder := Path(root) / name).mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng([seed, tint + 255, *COLOURS[name]])
        for number in range(count):
            colour = np.add(COLOURS[name], tint) + rng.normal(0, noise, 3)
            pixels = (colour + rng.normal(0, 20, (12, 12, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{name}{number:02d}.png")
    return Path(root)


def run(source="source", target="target", recipe="quick", **settings):
    """A double underscore in a keyword stands for a dot."""
    given = {key.replace("__", "."): value for key, value in settings.items()}
    return uda.adapt(source, target, experiment=recipe, settings=SMALL | RECIPES[recipe] | given)


def settings(recipe="quick", trained=False):
    """The same for `uda adapt`, which writes the report."""
    values = {"experiment": recipe} | SMALL | RECIPES[recipe] | (TRAINED if trained else {})
    return [f"{key}={value}" for key, value in values.items() if key != "report"]


def predictions(folder):
    """File name → class and confidence."""
    rows = read_csv(Path(folder) / "predictions.csv")
    return {Path(row["path"]).name: (row["prediction"], row["confidence"]) for row in rows}


def write_table(path, rows, header=("path", "label")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def misfiled(source, destination, seed=0):
    """The same images, dealt out at random among the same class folders."""
    folders, rng = sorted(path.name for path in Path(source).iterdir()), np.random.default_rng(seed)
    for file in sorted(Path(source).rglob("*.png")):
        (folder := Path(destination) / rng.choice(folders)).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    return str(destination)
