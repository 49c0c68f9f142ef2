"""One LightningModule per method."""

from uda.methods.base import Method
from uda.methods.dann import DANN
from uda.methods.drmea import DRMEA
from uda.methods.rsda import RSDA
from uda.methods.rsda_mstn import RSDAMSTN
from uda.methods.self_training import SelfTraining
from uda.methods.source_only import SourceOnly

__all__ = ["DANN", "DRMEA", "RSDA", "RSDAMSTN", "Method", "SelfTraining", "SourceOnly"]
