"""Work between steps: refreshes, scores and checkpoints."""

from uda.callbacks.anchors import AnchorRefresh
from uda.callbacks.evaluation import Evaluation
from uda.callbacks.mixture import MixtureRefresh

__all__ = ["AnchorRefresh", "Evaluation", "MixtureRefresh"]
