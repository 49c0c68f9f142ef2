"""Scores that need no target labels. Higher is better for each."""

import functools
import warnings

import torch
import torch.nn.functional as F
from threadpoolctl import ThreadpoolController
from torch import Tensor

from uda.functional import entropy
from uda.functional.schedules import sample_rows

MAX_CLUSTERED_ROWS, MAX_CLUSTERS = 1500, 400
BLOCK_ROWS = 4096
MAX_COMPARED_ROWS = 2000


def information_maximisation(logits: Tensor) -> float:
    """H(mean p) − mean H(p), in nats: high for confident and varied predictions. [n, K]."""
    blocks = logits.split(BLOCK_ROWS)
    average = torch.stack([block.softmax(dim=1).sum(dim=0) for block in blocks]).sum(0) / len(
        logits
    )
    return float(torch.special.entr(average).sum() - torch.cat(list(map(entropy, blocks))).mean())


def cluster_ami(logits: Tensor, features: Tensor) -> float:
    """Adjusted mutual information between predictions and K-means clusters. [n, K], [n, d].

    Of very many classes it takes a sample, and the rows that are given to those.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import adjusted_mutual_info_score

    classes = logits.shape[1]
    rows = sample_rows(len(logits), max(MAX_CLUSTERED_ROWS, 10 * classes))
    predictions = logits[rows].argmax(dim=1)
    if classes > MAX_CLUSTERS:
        kept = torch.isin(predictions, sample_rows(classes, MAX_CLUSTERS))
        rows, predictions, classes = rows[kept], predictions[kept], MAX_CLUSTERS
    points = F.normalize(features[rows], dim=1)
    # scikit-learn scores two labellings of one group each as perfect agreement.
    if len(predictions.unique()) < 2:
        return 0.0
    # One thread, because K-means sums in an order that depends on their number.
    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        means = KMeans(min(classes, len(rows)), n_init=1, max_iter=30, random_state=0)
        return float(adjusted_mutual_info_score(predictions, means.fit_predict(points.numpy())))


def soft_neighbourhood_density(logits: Tensor, temperature: float = 0.05) -> float:
    """meanᵢ H(softmax over j ≠ i of cos(pᵢ, pⱼ) / τ), in nats (Saito et al., 2021). [n, K]."""
    rows = F.normalize(logits[sample_rows(len(logits), MAX_COMPARED_ROWS)].softmax(dim=1), dim=1)
    similarities = (rows @ rows.T / temperature).fill_diagonal_(torch.finfo(rows.dtype).min)
    return float(torch.special.entr(similarities.softmax(dim=1)).sum(dim=1).mean())


def deep_embedded_validation(
    source: Tensor, target: Tensor, held_out: Tensor, is_wrong: Tensor
) -> float:
    """1 − the target's error, as estimated from held-out source images (You et al., 2019).

    Features are [n, d], [m, d] and [h, d], and `is_wrong` is [h]. A logistic regression between the
    domains gives each held-out image its weight, p_target(x) / p_source(x).
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    sides = [F.normalize(own[sample_rows(len(own), MAX_COMPARED_ROWS)]) for own in (source, target)]
    is_target = torch.cat([torch.full((len(side),), number) for number, side in enumerate(sides)])
    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        # With the domains weighed equally, the odds are the ratio of the densities.
        model = LogisticRegression(class_weight="balanced").fit(torch.cat(sides), is_target)
        log_odds = torch.from_numpy(model.decision_function(F.normalize(held_out)))
    return 1 - controlled_risk(log_odds.double().exp(), is_wrong.double())


def controlled_risk(weights: Tensor, losses: Tensor) -> float:
    """mean(wℓ) + η·(mean(w) − 1), with η = −cov(wℓ, w) / var(w). Both are [h]."""
    weighted = weights * losses
    (_, covariance), (_, variance) = torch.stack([weighted, weights]).cov(correction=0)
    eta = -covariance / variance if variance > 0 else 0
    return float(weighted.mean() + eta * (weights.mean() - 1))


def effective_classes(logits: Tensor) -> float:
    """exp(entropy of the predicted class shares): K if they are even, 1 if all agree. [n, K]."""
    return float(torch.special.entr(logits.argmax(dim=1).bincount() / len(logits)).sum().exp())


def has_collapsed(logits: Tensor) -> bool:
    """Whether predictions use, in effect, under a third of the classes or hardly more than one."""
    return effective_classes(logits) < max(min(logits.shape) / 3, 1.25)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding them takes as long as clustering does."""
    return ThreadpoolController()
