"""One LightningModule per method."""

from uda.methods.base import Method
from uda.methods.cdan import CDAN
from uda.methods.dann import DANN
from uda.methods.drmea import DRMEA
from uda.methods.mcc import MCC
from uda.methods.rsda import RSDA
from uda.methods.rsda_mstn import RSDAMSTN
from uda.methods.self_training import SelfTraining
from uda.methods.source_only import SourceOnly

__all__ = [
    "CDAN",
    "DANN",
    "DRMEA",
    "MCC",
    "RSDA",
    "RSDAMSTN",
    "Method",
    "SelfTraining",
    "SourceOnly",
]
