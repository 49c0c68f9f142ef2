"""Domains that are rows of features: .npz, and the .mat and .csv files that the field shares."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from uda.data.domain import DIGEST_BYTES, Domain, Sample, Task
from uda.errors import UdaError
from uda.storage.atomic import replacing

NUMBER = r"\s*[-+]?(\d+\.?\d*(e[-+]?\d+)?|\.\d+(e[-+]?\d+)?|nan|inf)\s*"
ORDER_BYTES = DIGEST_BYTES // 2

Arrays = dict[str, np.ndarray]


@dataclass(slots=True)
class FeatureRow(Sample):
    """A sample that has `features` [d] from `file`, and no image."""

    features: np.ndarray = field(kw_only=True, repr=False, compare=False)
    file: Path = field(kw_only=True, repr=False, compare=False)

    def open(self, at_least: int | None = None) -> Image.Image:
        """What a report shows in place of the image."""
        return Image.new("RGB", (8, 8), "grey")

    def square(self, side: int) -> Image.Image:
        raise UdaError(f"{self.file} holds features, and here images are needed.")


def is_feature_file(path: Path) -> bool:
    """A CSV file is one if it starts with three numbers or more, and nothing else, on a line."""
    if not path.is_file() or path.suffix.lower() not in (".npz", ".mat", ".csv"):
        return False
    if path.suffix.lower() != ".csv":
        return True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        cells = file.readline().lower().split(",")
    return len(cells) > 2 and all(re.fullmatch(NUMBER, cell) for cell in cells)


def read_feature_file(path: Path) -> Domain:
    reader = {".npz": _read_npz, ".mat": _read_mat, ".csv": _read_csv}[path.suffix.lower()]
    try:
        arrays = reader(path)
    except UdaError:
        raise
    except Exception as error:  # Three parsers, each with its own errors for a damaged file.
        raise UdaError(
            f"Cannot read the features in {path}: {error}. Save them as plain arrays of numbers "
            "and text, with numpy.savez or MATLAB's -v7. Pickled objects are never loaded."
        ) from error
    features = _checked_features(arrays["features"], path)
    note = f"rows of {features.shape[1]:,} features"
    if features.min() >= 0 and np.array_equal(features, features.round()):
        features, note = _hellinger(features), f"{note}: counts, read as the roots of their shares"
    columns = {name: array.ravel() for name, array in arrays.items() if name != "features"}
    for name, column in columns.items():
        if column.shape != (len(features),):
            raise UdaError(
                f"{path} has {len(features):,} rows of features, and {column.size:,} {name}. "
                "Give one for each row."
            )
    rows = range(len(features))
    labels = _class_names(columns["labels"], path) if "labels" in columns else [None for _ in rows]
    names = columns["paths"].astype(str) if "paths" in columns else [f"{path}[{r}]" for r in rows]
    digests = [hashlib.sha256(row.tobytes()).digest()[:DIGEST_BYTES] for row in features]
    if "order" in columns:  # Runs sort by digest, so these rows fall as their images would.
        starts = (int(start).to_bytes(ORDER_BYTES, "big") for start in columns["order"])
        digests = [start + own[ORDER_BYTES:] for start, own in zip(starts, digests, strict=True)]
    samples = [
        FeatureRow(str(name), label, _content=digest, features=row, file=path)
        for name, label, digest, row in zip(names, labels, digests, features, strict=True)
    ]
    # Beside paths, labels may be mere names of folders, which need not be classes.
    return Domain(path.stem, samples, from_list="paths" not in columns, notes=(note,))


def write_feature_file(path: Path, samples: Sequence[Sample], features: np.ndarray) -> None:
    """`features` are [n, d]. `order` is the start of each image's hash."""
    order = [int.from_bytes(sample.digest[:ORDER_BYTES], "big") for sample in samples]
    arrays = {
        "features": features,
        "paths": np.array([sample.path for sample in samples]),
        "order": np.array(order, np.uint64),
    }
    if any(sample.label for sample in samples):
        arrays["labels"] = np.array([sample.label or "" for sample in samples])
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def feature_width(task: Task) -> int | None:
    """The width that all of a task's rows share, or None for a task of images."""
    widths: dict[str, int | None] = {}
    for domain in task.splits.values():
        for sample in domain.samples:
            if isinstance(sample, FeatureRow):
                widths[str(sample.file)] = len(sample.features)
            else:
                widths[domain.name] = None
    if len(set(widths.values())) > 1:
        holds = (
            f"{name} has {f'{width:,} features a row' if width else 'images'}"
            for name, width in widths.items()
        )
        raise UdaError(f"{', and '.join(holds)}. Embed every domain with the same backbone.")
    return next(iter(widths.values()), None)


def stacked(samples: Sequence[Sample]) -> np.ndarray:
    """The features [n, d] of rows from feature files."""
    return np.stack([sample.features for sample in samples if isinstance(sample, FeatureRow)])


def _read_npz(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as file:
        if "features" not in file:
            raise UdaError(
                f"{path} has no array named features, only {', '.join(file)}. Save it with "
                "numpy.savez(file, features=..., labels=...)."
            )
        return {n: file[n] for n in ("features", "labels", "paths", "order") if n in file}


def _read_mat(path: Path) -> Arrays:
    """Copies name their variables differently, so the largest array is taken for the features."""
    from scipy.io import loadmat

    arrays: Mapping[str, np.ndarray] = {
        name: value
        for name, value in loadmat(path).items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1
    }
    if not arrays:
        raise ValueError("it holds no array of numbers")
    features = max(arrays.values(), key=np.size)
    vectors = [name for name, value in arrays.items() if np.squeeze(value).ndim == 1]
    named = [name for name in vectors if "label" in name.lower()] or vectors
    if len(named) > 1:
        raise UdaError(f"Any of {', '.join(named)} in {path} could be its labels. Name one labels.")
    return {"features": features, "labels": arrays[named[0]]} if named else {"features": features}


def _read_csv(path: Path) -> Arrays:
    table = np.loadtxt(path, delimiter=",", encoding="utf-8-sig", ndmin=2)
    if np.array_equal(table[0], np.arange(table.shape[1])):  # The header that pandas writes.
        table = table[1:]
    return {"features": table[:, :-1], "labels": table[:, -1]}


def _checked_features(features: np.ndarray, path: Path) -> np.ndarray:
    """[n, d] or [n, d, 1, 1] → float32 [n, d]."""
    is_table = features.ndim >= 2 and 0 < features.size == len(features) * features.shape[1]
    if not is_table or features.dtype.kind not in "biuf":
        raise UdaError(
            f"The features in {path} are {features.dtype} of shape {features.shape}. Give one row "
            "of numbers for each image."
        )
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(features.reshape(features.shape[:2]), np.float32)
    if len(faulty := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        raise UdaError(
            f"{path} has NaN or infinity in {len(faulty):,} of its rows, first in row {faulty[0]}, "
            "counting from 0. Remove those rows, or compute them again."
        )
    return features


def _hellinger(counts: np.ndarray) -> np.ndarray:
    """√(x / Σx) for each row of [n, d], or a histogram's total and its largest bins would rule."""
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(min=1))


def _class_names(labels: np.ndarray, path: Path) -> list[str | None]:
    """Empty text and negative numbers stand for no label."""
    if labels.dtype.kind in "US":
        return [label or None for label in labels.astype(str).tolist()]
    if labels.dtype.kind not in "biuf" or not all(float(label).is_integer() for label in labels):
        raise UdaError(
            f"The labels in {path} must be names or whole numbers, with -1 for none. In a CSV "
            "file they are the last column."
        )
    return [str(int(label)) if label >= 0 else None for label in labels.tolist()]
