"""The stress suite's domains: class folders, made from public data with fixed seeds."""

import csv
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from digit_folders import read_digits, write_class_folders
from PIL import Image, ImageFilter, ImageOps

Style = Callable[[Image.Image], Image.Image]


def write_domains(data: Path, output: Path) -> None:
    """`data` holds office31, digits, aerial and cells. Does nothing if an earlier call ended."""
    if (output / "complete").exists():
        return
    _write_office(data / "office31", output)
    _write_field(data, output)
    digits = read_digits(data / "digits")
    for name in ("mnist", "usps"):
        images, labels = digits[name]
        rows = np.random.default_rng(0).permutation(len(images))[:200]
        write_class_folders(images[rows], labels[rows], output / f"{name}_small")
    for name, (per_class, styles) in DEGRADED.items():
        rng, folders = np.random.default_rng(0), sorted((output / name).iterdir())
        paths = [p for f in folders for p in rng.permutation(images_in(f))[:per_class]]
        for suffix, style in styles.items():
            _restyle(paths, style, output / f"{name}_{suffix}")
    for name in ("amazon", "webcam", "rsscn7", "ucm"):
        for count in (1, 2, 3):
            classes = np.random.default_rng(count).permutation(sorted((output / name).iterdir()))
            paths = [path for folder in classes[:count] for path in images_in(folder)]
            _copy(paths, output / f"{name}_{count}_classes")
    (output / "complete").touch()


def images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png", ".bmp"))


def _write_office(office31: Path, output: Path) -> None:
    files = {name: images_in(office31 / name) for name in ("amazon", "webcam", "dslr")}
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
    _restyle(files["dslr"][::3], _edge_drawing, output / "dslr_edges")
    _restyle(files["dslr"][1::3], partial(ImageOps.posterize, bits=1), output / "dslr_posterised")


def _write_field(data: Path, output: Path) -> None:
    for name in ("tecom", "cellavision"):
        _copy(images_in(data / "cells" / name), output / name)
    rows = csv.DictReader((data / "aerial/classes.csv").read_text().splitlines())
    renamed = {row["from"]: row["to"] for row in rows}
    for name in ("ucm", "rsscn7"):
        for path in images_in(data / "aerial" / name):
            if label := renamed.get(path.parent.name, path.parent.name):
                (folder := output / name / label).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / f"{path.parent.name}_{path.name}")


def _edge_drawing(image: Image.Image) -> Image.Image:
    edges = image.convert("L").filter(ImageFilter.GaussianBlur(1)).filter(ImageFilter.FIND_EDGES)
    return edges.point(lambda strength: 0 if strength > 12 else 255)


def _blur(radius: float) -> Style:
    return lambda image: image.filter(ImageFilter.GaussianBlur(radius))


def _noise(deviation: float) -> Style:
    def add(image: Image.Image) -> Image.Image:
        pixels = np.asarray(image)
        noise = np.random.default_rng(int(pixels.sum())).normal(0, deviation, pixels.shape)
        return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))

    return add


def _shrink(side: int) -> Style:
    return lambda image: image.resize((side, side))


# Images per class, and what is done to them at 256 pixels.
DEGRADED = {
    "webcam": (
        4,
        {"blur6": _blur(6), "blur12": _blur(12), "noise110": _noise(110)}
        | {"noise200": _noise(200), "24px": _shrink(24), "14px": _shrink(14)},
    ),
    "rsscn7": (14, {"blur3": _blur(3), "noise50": _noise(50), "24px": _shrink(24)}),
    "ucm": (14, {"blur6": _blur(6), "noise100": _noise(100), "48px": _shrink(48)}),
}


def _place(path: Path, folder: Path) -> Path:
    (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
    return folder / path.parent.name / path.name


def _copy(paths: Iterable[Path], folder: Path) -> None:
    for path in paths:
        shutil.copyfile(path, _place(path, folder))


def _restyle(paths: Iterable[Path], style: Style, folder: Path) -> None:
    for path in paths:
        with Image.open(path) as image:
            small = image.convert("RGB").resize((256, 256))
        style(small).save(_place(path, folder).with_suffix(".png"))
