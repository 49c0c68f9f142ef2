"""One LightningModule per method."""

from uda.methods.aad import AaD
from uda.methods.atdoc import ATDOC
from uda.methods.base import Method
from uda.methods.bsp import BSP
from uda.methods.cdan import CDAN
from uda.methods.dan import DAN
from uda.methods.dann import DANN
from uda.methods.distill import Distill
from uda.methods.drmea import DRMEA
from uda.methods.fixmatch import FixMatch
from uda.methods.jan import JAN
from uda.methods.mcc import MCC
from uda.methods.mcd import MCD
from uda.methods.mdd import MDD
from uda.methods.mean_teacher import MeanTeacher
from uda.methods.mic import MIC
from uda.methods.rsda import RSDA
from uda.methods.rsda_mstn import RSDAMSTN
from uda.methods.sdat import SDAT
from uda.methods.self_training import SelfTraining
from uda.methods.shot import SHOT
from uda.methods.source_only import SourceOnly

__all__ = [
    "ATDOC",
    "BSP",
    "CDAN",
    "DAN",
    "DANN",
    "DRMEA",
    "JAN",
    "MCC",
    "MCD",
    "MDD",
    "MIC",
    "RSDA",
    "RSDAMSTN",
    "SDAT",
    "SHOT",
    "AaD",
    "Distill",
    "FixMatch",
    "MeanTeacher",
    "Method",
    "SelfTraining",
    "SourceOnly",
]
