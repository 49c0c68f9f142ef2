"""Scores that need no target labels. Higher is better for each."""

import warnings
from typing import Literal

import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import Tensor

from uda.evaluation.signs import classes_in_use
from uda.functional import entropy

Selection = Literal["last", "source_validation_accuracy", "information_maximisation", "cluster_ami"]
MAX_CLUSTERED_ROWS = 1500


def information_maximisation(logits: Tensor) -> float:
    """H(mean p) − mean H(p), in nats: high for confident and varied predictions. [n, K]."""
    average = logits.softmax(dim=1).mean(dim=0)
    return float(torch.special.entr(average).sum() - entropy(logits).mean())


def cluster_ami(logits: Tensor, features: Tensor) -> float:
    """Adjusted mutual information between predictions and K-means clusters. [n, K], [n, d]."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import adjusted_mutual_info_score

    classes = logits.shape[1]
    rows = sample_rows(len(logits), max(MAX_CLUSTERED_ROWS, 10 * classes))
    predictions, points = logits[rows].argmax(dim=1), F.normalize(features[rows], dim=1)
    # scikit-learn scores two labellings of one group each as perfect agreement.
    if len(predictions.unique()) < 2:
        return 0.0
    # One thread, because K-means sums in an order that depends on their number.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        means = KMeans(min(classes, len(rows)), n_init=1, max_iter=30, random_state=0)
        return float(adjusted_mutual_info_score(predictions, means.fit_predict(points.numpy())))


def effective_classes(logits: Tensor) -> float:
    """exp(entropy of the predicted class shares): K if they are even, 1 if all agree. [n, K]."""
    return classes_in_use(logits.argmax(dim=1))


def has_collapsed(logits: Tensor) -> bool:
    """Whether predictions use, in effect, under a third of the classes or hardly more than one."""
    return effective_classes(logits) < max(min(logits.shape) / 3, 1.25)


def sample_rows(count: int, limit: int) -> Tensor:
    """The same random choice of at most `limit` rows at every call, in rising order."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:limit].sort().values
