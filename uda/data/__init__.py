"""From folders, lists and datasets to paired batches."""

from uda.data.batches import PairedBatch
from uda.data.custom import read_domain
from uda.data.datamodule import PairedDataModule
from uda.data.domain import Domain, Sample, Task
from uda.data.transforms import Preprocessing

__all__ = [
    "Domain",
    "PairedBatch",
    "PairedDataModule",
    "Preprocessing",
    "Sample",
    "Task",
    "read_domain",
]
