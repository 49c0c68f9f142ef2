"""The arrays of a feature file: .npz, and the .mat and .csv files that the field shares."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from uda.data.readers.table_files import AS_NPZ, MENTIONS_IMAGE, read_text, require_within_limits
from uda.errors import UdaError, some

NUMBER = r"\s*[-+]?(\d+\.?\d*(e[-+]?\d+)?|\.\d+(e[-+]?\d+)?|nan|inf)\s*"

Arrays = dict[str, np.ndarray]

_admit = partial(require_within_limits, remedy="Use part of it, or save it uncompressed.")


def is_feature_file(path: Path) -> bool:
    """A CSV file is one if it starts with three numbers or more, and nothing else, on a line."""
    if not path.is_file() or path.suffix.lower() not in (".npz", ".mat", ".csv"):
        return False
    if path.suffix.lower() != ".csv":
        return True
    cells = next(_csv_rows(path), "").lower().split(",")
    return len(cells) > 2 and all(re.fullmatch(NUMBER, cell) for cell in cells)


def refuse_table_of_features(path: Path, as_images: UdaError) -> None:
    """If it names no image, and has more kinds of number on a row than ids and labels make."""
    text = ""
    with suppress(UdaError):
        text = "".join(read_text(path).lines[:100]).lower()
    rows = (re.split(r"[\s,;|\"]+", line) for line in text.splitlines())
    numbers = ({cell for cell in row if re.fullmatch(NUMBER, cell)} for row in rows)
    if not MENTIONS_IMAGE.search(text) and any(len(row - {"0", "1"}) > 2 for row in numbers):
        raise UdaError(
            f"{path} looks like a table of features. As CSV, those need UTF-8 and a number in "
            f"every cell, with no header, no ids and the label last. {AS_NPZ}\nAs a list of "
            f"images: {as_images}"
        ) from as_images


def read_arrays(path: Path) -> tuple[Arrays, str]:
    """`features` as float32 [n, d] and what goes with them, and a note on where they were found."""
    reader = {".npz": _read_npz, ".mat": _read_mat, ".csv": _read_csv}[path.suffix.lower()]
    try:
        arrays, how = reader(path)
    except UdaError:
        raise
    except Exception as error:  # Three parsers, each with its own errors for a damaged file.
        raise UdaError(
            f"Cannot read the features in {path}: {error}. Save them as plain arrays of numbers "
            "and text, with numpy.savez or MATLAB's -v7. Pickled objects are never loaded."
        ) from error
    return arrays | {"features": _checked_features(arrays["features"], path)}, how


def _read_npz(path: Path) -> tuple[Arrays, str]:
    with np.load(path, allow_pickle=False) as file:
        _admit(path, 0, sum(part.file_size for part in file.zip.infolist()))
        if "features" not in file:
            raise UdaError(
                f"{path} has no array named features, only {', '.join(file)}. Save it with "
                "numpy.savez(file, features=..., labels=...)."
            )
        arrays = {n: file[n] for n in ("features", "labels", "paths", "order") if n in file}
        others = some(name for name in file if name not in arrays)
    return arrays, others and f"; arrays passed over, as only `labels` gives labels: {others}"


def _read_mat(path: Path) -> tuple[Arrays, str]:
    """Copies name their variables differently, so the largest array is taken for the features."""
    from scipy.io import loadmat, whosmat

    found = {name: (math.prod(shape), kind) for name, shape, kind in whosmat(path)}
    _admit(path, 0, 4 * sum(size for size, _ in found.values()))
    if sparse := [name for name, (_, kind) in found.items() if kind == "sparse"]:
        raise UdaError(f"{sparse[0]} in {path} is a sparse matrix. Save full({sparse[0]}).")
    arrays = {name: _uncelled(own) for name, own in loadmat(path).items() if name in found}
    named = [name for name in arrays if "label" in name.lower() and arrays[name].size > 1]
    numeric = [name for name in arrays if arrays[name].dtype.kind in "biuf" and name not in named]
    if not numeric:
        raise ValueError("it holds no array of numbers, outside cells and structs")
    features = arrays.pop(largest := max(numeric, key=lambda name: arrays[name].size))
    tables = [name for name in numeric if name in arrays and np.squeeze(arrays[name]).ndim > 1]
    if rivals := [name for name in tables if arrays[name].shape[1:] == features.shape[1:]]:
        raise UdaError(f"{path} has features in {largest} and {some(rivals)}. Give each a file.")
    vectors = [name for name in numeric if name in arrays and np.squeeze(arrays[name]).ndim == 1]
    # Text that never repeats is the names of files.
    others = [
        name
        for name, own in arrays.items()
        if len(features) in own.shape
        and (own.dtype.kind == "U" or name in numeric)
        and len(np.unique(own)) < len(features)
    ]
    if len(named := named or vectors or others) > 1:
        raise UdaError(f"Any of {', '.join(named)} in {path} could be its labels. Name one labels.")
    labels = {"labels": arrays[named[0]]} if named else {}
    return {"features": features} | labels, f", from {' and '.join([largest, *named])}"


def _uncelled(array: np.ndarray) -> np.ndarray:
    """A cell array of single names or numbers, as a vector."""
    if array.dtype != object or any(np.size(cell) > 1 for cell in array.flat):
        return array
    return np.array([np.ravel(cell)[0] if np.size(cell) else "" for cell in array.flat])


def _read_csv(path: Path) -> tuple[Arrays, str]:
    table = np.loadtxt(_csv_rows(path), delimiter=",", ndmin=2)
    table = table[1:] if _counts_up(table[0]) else table  # The header that pandas writes.
    if len(table) > 3 and _counts_up(table[:, 0] - table[0, 0]):
        raise UdaError(f"The first column of {path} numbers its rows. Remove it.")
    return {"features": table[:, :-1], "labels": table[:, -1]}, ", and a label last"


def _csv_rows(path: Path) -> Iterator[str]:
    """With commas between plain numbers. Beside semicolons, a comma is a decimal point."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            if ";" in line:
                line = line.replace(",", ".").replace(";", ",")
            elif "," not in line:
                line = line.replace("\t", ",")
            line = re.sub(r'"([^",]*)"', r"\1", line) if '"' in line else line
            if (line := line.rstrip(", \r\n")) and not line.startswith("#"):
                yield line


def _counts_up(values: np.ndarray) -> bool:
    return np.array_equal(values, np.arange(len(values)))


def _checked_features(features: np.ndarray, path: Path) -> np.ndarray:
    """[n, d] or [n, d, 1, 1] → float32 [n, d]."""
    is_table = features.ndim >= 2 and 0 < features.size == len(features) * features.shape[1]
    if not is_table or features.dtype.kind not in "biuf":
        raise UdaError(
            f"The features in {path} are {features.dtype} of shape {features.shape}. Give one row "
            "of numbers for each image."
        )
    _admit(path, len(features), 4 * features.size)
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(features.reshape(features.shape[:2]), np.float32)
    if len(faulty := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        raise UdaError(
            f"{path} has NaN or infinity in {len(faulty):,} of its rows, first in row {faulty[0]}, "
            "counting from 0. Remove those rows, or compute them again."
        )
    return features
