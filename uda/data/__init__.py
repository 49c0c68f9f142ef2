"""From folders, lists and datasets to paired batches."""

from uda.data.batches.batch import PairedBatch
from uda.data.batches.datamodule import PairedDataModule
from uda.data.batches.transforms import Preprocessing
from uda.data.custom import read_domain
from uda.data.domain import Domain, Sample, Task

__all__ = [
    "Domain",
    "PairedBatch",
    "PairedDataModule",
    "Preprocessing",
    "Sample",
    "Task",
    "read_domain",
]
