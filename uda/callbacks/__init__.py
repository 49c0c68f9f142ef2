"""Work between steps: refreshes, scores and checkpoints."""

from uda.callbacks.evaluation import Evaluation
from uda.callbacks.ordering import Observer
from uda.callbacks.refresh import AnchorRefresh, MixtureRefresh, Refresh

__all__ = ["AnchorRefresh", "Evaluation", "MixtureRefresh", "Observer", "Refresh"]
