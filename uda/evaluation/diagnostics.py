"""The terms of RSDA's Lemma 1 that can be observed without target labels.

ε_T(h) ≤ ½·(ε_S(h) + ε_T(h, f′) + ½·d(P_S, P_T)) + ε_T(f′, f) + ½·β,  f′ being the pseudo-labels
"""

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from uda.functional.schedules import sample_rows
from uda.networks.heads import Outputs

MAX_ROWS = 1000


def lemma_terms(source: Outputs, labels: Tensor, target: Outputs) -> dict[str, float | None]:
    """A method that keeps pseudo-labels fills in their term itself."""
    return {
        "source_error": error_rate(source.logits, labels) if len(labels) else None,
        "pseudo_label_disagreement": None,
        "proxy_a_distance": proxy_a_distance(source.features, target.features),
    }


def error_rate(logits: Tensor, labels: Tensor) -> float:
    """The share of rows of [n, K] whose prediction is not their label in [n]."""
    return float((logits.argmax(dim=1) != labels.cpu()).double().mean())


def proxy_a_distance(source: Tensor, target: Tensor) -> float | None:
    """2·(1 − 2ε), where ε is the cross-validated error of a linear domain classifier.

    Features [n, d] and [m, d] → 0 if the domains look alike, up to 2; None with too few rows.
    """
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import cross_val_score

    size = min(len(source), len(target), MAX_ROWS)
    if size < 4:
        return None
    features = torch.cat([rows[sample_rows(len(rows), size)] for rows in (source, target)]).double()
    features = (features - features.mean(dim=0)) / features.std(dim=0).clamp_min(1e-6)
    domains = [0] * size + [1] * size
    with threadpool_limits(1):
        classifier = RidgeClassifier(alpha=features.shape[1])
        error = 1 - cross_val_score(classifier, features.numpy(), domains, cv=2).mean()
    return max(0.0, float(2 * (1 - 2 * error)))
