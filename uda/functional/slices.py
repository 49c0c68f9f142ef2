"""Sums by class, made fast for the EM.

With rows sorted by class, each class is one slice, and NumPy's sums over slices are several times
quicker than torch's scattered ones. A class that has settled can leave, and cost nothing more.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

Array = np.ndarray


class ClassSlices(NamedTuple):
    """The row numbers [n] in class order, and the number [K] and size [K] of each class present."""

    rows: Array
    numbers: Array
    sizes: Array

    @classmethod
    def of(cls, labels: Tensor) -> "ClassSlices":
        values = labels.cpu().numpy()
        counts = np.bincount(values)
        rows = values.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
        return cls(rows, np.flatnonzero(counts), counts[counts > 0])

    def spread(self, per_class: Array) -> Array:
        return per_class.repeat(self.sizes)

    def sum(self, per_row: Array) -> Array:
        return np.add.reduceat(per_row, self.sizes.cumsum() - self.sizes)

    def max(self, per_row: Array) -> Array:
        return np.maximum.reduceat(per_row, self.sizes.cumsum() - self.sizes)

    def only(self, kept: Array, *per_row: Array) -> tuple["ClassSlices", list[Array]]:
        """The classes in the mask `kept` [K], and their part of each array [n]."""
        rows = self.spread(kept)
        fewer = ClassSlices(self.rows[rows], self.numbers[kept], self.sizes[kept])
        return fewer, [values[rows] for values in per_row]
