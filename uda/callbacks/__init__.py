"""Work between steps: refreshes, scores and checkpoints."""

from uda.callbacks.anchors import AnchorRefresh
from uda.callbacks.evaluation import Evaluation
from uda.callbacks.mixture import MixtureRefresh
from uda.callbacks.ordering import Observer

__all__ = ["AnchorRefresh", "Evaluation", "MixtureRefresh", "Observer"]
