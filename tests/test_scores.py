"""The label-free scores that only a finished model gets, against values worked by hand."""

import math

import numpy as np
import pytest
import torch

from uda.evaluation.scores import (
    controlled_risk,
    deep_embedded_validation,
    soft_neighbourhood_density,
)


def test_the_density_of_equal_clusters_is_the_log_of_the_neighbours():
    logits = 50 * torch.eye(4).repeat_interleave(6, dim=0)
    assert soft_neighbourhood_density(logits) == pytest.approx(math.log(5), abs=1e-4)


def test_the_density_is_the_papers_equation():
    logits = torch.randn(9, 4, generator=torch.Generator().manual_seed(0))
    rows = [p / np.linalg.norm(p) for p in logits.softmax(dim=1).double().numpy()]
    entropies = []
    for i, own in enumerate(rows):
        weights = np.exp([own @ other / 0.05 for j, other in enumerate(rows) if j != i])
        entropies.append(-(weights / weights.sum() * np.log(weights / weights.sum())).sum())
    assert soft_neighbourhood_density(logits) == pytest.approx(np.mean(entropies), abs=1e-4)


def test_the_controlled_risk_is_the_regression_line_at_a_weight_of_one():
    rng = np.random.default_rng(0)
    weights, losses = rng.lognormal(size=50), rng.integers(0, 2, 50).astype(float)
    expected = np.polyval(np.polyfit(weights, weights * losses, 1), 1)
    assert controlled_risk(torch.tensor(weights), torch.tensor(losses)) == pytest.approx(expected)
    assert controlled_risk(torch.ones(4), torch.tensor([0.0, 0, 0, 1])) == 0.25


def test_validation_weighs_held_out_errors_by_how_like_the_target_they_are():
    """The model is wrong on one of two kinds of image: a fifth of the source, 0.8 of the target."""

    def images(easy, hard):
        return torch.eye(2).repeat_interleave(torch.tensor([easy, hard]), dim=0)

    held = images(80, 20)
    estimate = deep_embedded_validation(images(800, 200), images(100, 400), held, held[:, 1] > 0)
    assert estimate == pytest.approx(0.2, abs=0.02)
