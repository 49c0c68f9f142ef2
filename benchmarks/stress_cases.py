"""The stress suite: pairs of class folders, made from Office-31 and the digits with fixed seeds."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from digit_folders import read_digits, write_class_folders
from PIL import Image, ImageFilter, ImageOps


class Case(NamedTuple):
    name: str
    source: str
    target: str
    tuned_on: bool


# The quick recipe was chosen with the labels of the `tuned_on` cases in view, and of no others.
CASES = [
    Case("A-W", "amazon", "webcam", True),
    Case("A-D", "amazon", "dslr", False),
    Case("D-A", "dslr", "amazon", True),
    Case("W-A", "webcam", "amazon", False),
    Case("D-W", "dslr", "webcam", True),
    Case("W-D", "webcam", "dslr", False),
    Case("edges", "amazon", "dslr_edges", True),
    Case("posterised", "amazon", "dslr_posterised", False),
    Case("digits", "mnist_small", "usps_small", True),
    Case("third_D-A", "dslr", "amazon_third", True),
    Case("third_A-W", "amazon", "webcam_third", False),
    Case("imbalanced_D-A", "dslr", "amazon_imbalanced", True),
    Case("imbalanced_A-W", "amazon", "webcam_imbalanced", False),
    Case("fifty_A-W", "amazon", "webcam_fifty", True),
    Case("fifty_D-A", "dslr", "amazon_fifty", False),
    Case("no_shift_A", "amazon_half", "amazon_rest", True),
    Case("no_shift_W", "webcam_half", "webcam_rest", False),
]


def write_domains(office31: Path, digits: Path, output: Path) -> None:
    """Write every folder that CASES names under `output`, unless an earlier call has."""
    if (output / "complete").exists():
        return
    files = {
        name: sorted((office31 / name).rglob("*.jpg")) for name in ("amazon", "webcam", "dslr")
    }
    for name, paths in files.items():
        _copy(paths, output / name)
    for name in ("amazon", "webcam"):
        rng, paths = np.random.default_rng(0), files[name]
        shuffled = [paths[row] for row in rng.permutation(len(paths))]
        classes = rng.permutation(sorted({path.parent.name for path in paths}))
        by_class = [[path for path in shuffled if path.parent.name == c] for c in classes]
        largest = len(by_class[0])
        sizes = np.geomspace(largest, largest / 20, len(classes)).round().clip(1).astype(int)
        long_tail = [path for rows, n in zip(by_class, sizes, strict=True) for path in rows[:n]]
        _copy([path for rows in by_class[:10] for path in rows], output / f"{name}_third")
        _copy(long_tail, output / f"{name}_imbalanced")
        _copy(shuffled[:50], output / f"{name}_fifty")
        _copy(shuffled[::2], output / f"{name}_half")
        _copy(shuffled[1::2], output / f"{name}_rest")
    _restyle(files["dslr"], _edge_drawing, output / "dslr_edges")
    _restyle(files["dslr"], lambda image: ImageOps.posterize(image, 1), output / "dslr_posterised")
    domains = read_digits(digits)
    for name in ("mnist", "usps"):
        images, labels = domains[name]
        rows = np.random.default_rng(0).permutation(len(images))[:500]
        write_class_folders(images[rows], labels[rows], output / f"{name}_small")
    (output / "complete").touch()


def _edge_drawing(image: Image.Image) -> Image.Image:
    edges = image.convert("L").filter(ImageFilter.GaussianBlur(1)).filter(ImageFilter.FIND_EDGES)
    return edges.point(lambda strength: 0 if strength > 12 else 255)


def _place(path: Path, folder: Path) -> Path:
    (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
    return folder / path.parent.name / path.name


def _copy(paths: list[Path], folder: Path) -> None:
    for path in paths:
        shutil.copyfile(path, _place(path, folder))


def _restyle(paths: list[Path], style: Callable[[Image.Image], Image.Image], folder: Path) -> None:
    for path in paths:
        with Image.open(path) as image:
            small = image.convert("RGB").resize((256, 256))
        style(small).save(_place(path, folder).with_suffix(".png"))
