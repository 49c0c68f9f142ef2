"""Domains that are rows of features, in place of images."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from uda.data.domain import DIGEST_BYTES, Domain, Sample, Task
from uda.data.images.decoding import Decoding
from uda.data.readers.feature_formats import read_arrays
from uda.errors import UdaError
from uda.storage.atomic import replacing

ORDER_BYTES = DIGEST_BYTES // 2


@dataclass(slots=True)
class FeatureRow(Sample):
    """A sample that has `features` [d] from `file`, and no image. Its hash has that `start`."""

    features: np.ndarray = field(kw_only=True, repr=False, compare=False)
    file: Path = field(kw_only=True, repr=False, compare=False)
    start: bytes = field(default=b"", kw_only=True, repr=False, compare=False)

    def _hash(self) -> bytes:
        own = hashlib.sha256(self.features.tobytes()).digest()
        return self.start + own[len(self.start) : DIGEST_BYTES]

    def open(self, at_least: int | None = None) -> Image.Image:
        """What a report shows in place of the image."""
        return Image.new("RGB", (8, 8), "grey")

    def square(self, side: int) -> Image.Image:
        raise UdaError(f"{self.file} holds features, and here images are needed.")


def read_feature_file(path: Path) -> Domain:
    arrays, how = read_arrays(path)
    features = arrays["features"]
    columns = {name: array.ravel() for name, array in arrays.items() if name != "features"}
    for name, column in columns.items():
        if column.shape != (len(features),):
            raise UdaError(
                f"{path} has {len(features):,} rows of features, and {name} of shape "
                f"{arrays[name].shape}. Give one for each row: turn features that lie in columns, "
                "and take the argmax of one-hot labels."
            )
    rows = range(len(features))
    labels = _class_names(columns["labels"], path) if "labels" in columns else [None for _ in rows]
    names = columns["paths"].astype(str) if "paths" in columns else [f"{path}[{r}]" for r in rows]
    # Runs sort by digest, so with `order` these rows fall as their images would.
    starts = [int(start).to_bytes(ORDER_BYTES, "big") for start in columns.get("order", ())]
    samples = [
        FeatureRow(str(name), label, features=row, file=path, start=start)
        for name, label, row, start in zip(
            names, labels, features, starts or [b""] * len(rows), strict=True
        )
    ]
    note = f"rows of {features.shape[1]:,} features{how}"
    # Beside paths, labels may be mere names of folders, which need not be classes.
    return Domain(path.stem, samples, from_list="paths" not in columns, notes=(note,))


def read_as(domain: Domain, decoding: Decoding) -> Domain:
    """A histogram x becomes √(x / Σx), or its total and its largest bins would rule."""
    domain = replace(domain, decoding=decoding, is_checked=True)
    if not decoding.histograms:
        return domain
    samples, notes = list[Sample](), domain.notes
    rows = (sample for sample in domain.samples if isinstance(sample, FeatureRow))
    for file, group in itertools.groupby(rows, lambda row: row.file):
        counts = stacked(own := list(group))
        if decoding.histograms is True and counts.min() < 0:
            raise UdaError(f"{file} has negative values, so it holds no histograms of counts.")
        if decoding.histograms is True or np.array_equal(counts, abs(counts.round())):
            totals = counts.sum(axis=1, keepdims=True)
            pairs = zip(own, np.sqrt(counts / np.where(totals > 0, totals, 1)), strict=True)
            own = [replace(sample, features=roots, _content=None) for sample, roots in pairs]
            notes += (f"{file.name} holds counts, which are read as the roots of their shares",)
        samples += own
    return replace(domain, samples=samples, notes=notes)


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
        raise UdaError(
            f"{', and '.join(holds)}. Embed every domain with the same backbone, with a row for "
            "each image. A CSV file's last column is its label, or -1 for none."
        )
    return next(iter(widths.values()), None)


def stacked(samples: Sequence[Sample]) -> np.ndarray:
    """The features [n, d] of rows from feature files."""
    return np.stack([sample.features for sample in samples if isinstance(sample, FeatureRow)])


def _class_names(labels: np.ndarray, path: Path) -> list[str | None]:
    """Empty text and negative numbers stand for no label, but for −1 beside +1 alone."""
    if labels.dtype.kind in "US":
        return [label.strip() or None for label in labels.astype(str).tolist()]
    if labels.dtype.kind not in "biuf" or not all(float(label).is_integer() for label in labels):
        raise UdaError(
            f"The labels in {path} must be names or whole numbers. In a CSV file they are the "
            "last column, and numbers, so give unlabelled rows a last column of -1."
        )
    least = -1 if set(labels.tolist()) == {-1, 1} else 0
    return [str(int(label)) if label >= least else None for label in labels.tolist()]
