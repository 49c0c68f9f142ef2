"""From folders, lists and datasets to paired batches."""

import importlib
from typing import TYPE_CHECKING, Any

from uda.data.custom import read_domain
from uda.data.domain import Domain, Sample, Task

if TYPE_CHECKING:
    from uda.data.batches.batch import PairedBatch
    from uda.data.batches.datamodule import PairedDataModule
    from uda.data.batches.transforms import Preprocessing

__all__ = [
    "Domain",
    "PairedBatch",
    "PairedDataModule",
    "Preprocessing",
    "Sample",
    "Task",
    "read_domain",
]
_IN_BATCHES = {
    "PairedBatch": "batch",
    "PairedDataModule": "datamodule",
    "Preprocessing": "transforms",
}


def __getattr__(name: str) -> Any:
    """Batches need torch, and reading and checking a task do not."""
    if name not in _IN_BATCHES:
        raise AttributeError(f"module 'uda.data' has no attribute {name!r}")
    return getattr(importlib.import_module(f"uda.data.batches.{_IN_BATCHES[name]}"), name)
