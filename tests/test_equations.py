"""The equations against independently computed values."""

import json
import math
from pathlib import Path

import pytest
import torch

from uda import functional as fn
from uda.functional.structure import moving_centroids
from uda.networks.linear import Linear
from uda.networks.spherical import SphericalLinear

VALUES = json.loads((Path(__file__).parent / "fixtures/values.json").read_text())


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def close(actual, expected, atol=1e-9):
    torch.testing.assert_close(actual, tensor(expected), rtol=0, atol=atol)


def test_sphere():
    case = VALUES["sphere"]
    x, radius, expect = tensor(case["x"]), case["radius"], case["expect"]
    layer = SphericalLinear(5, 4, radius).double()
    layer.linear.load_state_dict({"weight": tensor(case["weight"]), "bias": tensor(case["bias"])})
    close(fn.spherical_center(x, radius), expect["center"])
    close(fn.log_map(x, radius), expect["log_map"])
    close(layer(x), expect["linear"])
    close(fn.spherical_relu(layer(x), radius), expect["linear_then_relu"])
    assert torch.autograd.gradcheck(layer, x.requires_grad_())


def test_spherical_logits():
    case = VALUES["spherical_logits"]
    inputs = (tensor(case[name]) for name in ("x", "weight", "raw_bias"))
    close(fn.spherical_logits(*inputs, case["radius"]), case["expect"])


@pytest.mark.parametrize("case", VALUES["radius_bound"])
def test_radius_bound(case):
    assert fn.radius_bound(case["classes"], case["probability"]) == pytest.approx(case["expect"])


@pytest.mark.parametrize("name", ["em_step", "em_step_capped"])
def test_em_step(name):
    case = VALUES[name]
    expect, distances = case["expect"].get("printed", case["expect"]), tensor(case["distances"])
    start = fn.Mixture(**{key: tensor([value]) for key, value in case["start"].items()})
    labels = torch.zeros(len(distances), dtype=torch.long)
    gamma, mixture = fn.em_step(distances, labels, start, case.get("cap", 1.0))
    close(gamma, expect["gamma"])
    for key, value in mixture._asdict().items():
        close(value, [expect[key]])


def test_target_losses():
    case = VALUES["target_losses"]
    logits, weights = tensor(case["logits"]), fn.trust_weights(tensor(case["gamma"]))
    robust = fn.robust_loss(logits, torch.tensor(case["pseudo_labels"]), weights)
    close(robust, case["expect"]["robust"])
    close(fn.entropy(logits).mean(), case["expect"]["entropy"])


MANIFOLD = VALUES["manifold_losses"]
SOURCE, TARGET, EXPECT = tensor(MANIFOLD["source"]), tensor(MANIFOLD["target"]), MANIFOLD["expect"]


def test_structure_losses():
    labels, mean = torch.tensor(MANIFOLD["source_labels"]), tensor(MANIFOLD["anchor_mean"])
    close(fn.inter_class_loss(SOURCE, labels, mean, 4), EXPECT["inter"])
    probabilities, means = (
        tensor(MANIFOLD[k]) for k in ("target_probabilities", "anchor_class_means")
    )
    for top_k, expected in EXPECT["intra_by_top_k"].items():
        close(fn.intra_class_loss(TARGET, probabilities, means, int(top_k)), expected)


@pytest.mark.parametrize("rank", ["2", "5"])
def test_grassmann_distance_and_gradient(rank):
    source = SOURCE.clone().requires_grad_()
    distance = fn.grassmann_distance(source, TARGET, int(rank))
    distance.backward()
    close(distance, EXPECT["grassmann_by_rank"][rank])
    close(source.grad, EXPECT["grassmann_source_gradient_by_rank"][rank], atol=2e-8)


def test_grassmann_distance_after_losing_a_rank():
    case = VALUES["grassmann_repeated_row"]
    distance = fn.grassmann_distance(tensor(case["source"]), tensor(case["target"]), case["rank"])
    close(distance, case["expect"], atol=1e-6)


def test_error_index_and_bound():
    index = list(EXPECT["error_index_by_rank"].values())
    close(fn.error_index(SOURCE, TARGET), index)
    largest = max(math.hypot(*row) for row in MANIFOLD["source"] + MANIFOLD["target"])
    # δ = e⁻² makes the bracket of E(δ) equal to 2.
    factor = 2 * math.sqrt(2) * 4 * largest / math.sqrt(6) * 2
    close(fn.error_bound(SOURCE, TARGET, math.exp(-2)), [factor * e for e in index], atol=1e-7)


def test_schedules():
    assert fn.ramp(0, 100) == 0
    assert fn.ramp(30, 100) == pytest.approx(2 / (1 + math.exp(-3)) - 1)
    assert fn.inverse_decay(15_000) == pytest.approx(1 / 8)


def test_domain_loss():
    loss, accuracy = fn.domain_loss(
        tensor([math.log(3), math.log(3), -math.log(3), -math.log(3)]), 1
    )
    close(loss, -(3 * math.log(0.75) + math.log(0.25)) / 4)
    assert accuracy == 0.75


def test_moving_centroids_and_their_loss():
    previous = tensor([[1, 0], [0, 1], [0, 0]])
    moved = moving_centroids(previous, tensor([[0, 2], [0, 4]]), torch.tensor([0, 0]), 0.3)
    close(moved, [[0.7, 0.9], [0, 1], [0, 0]])
    close(fn.centroid_loss(previous, tensor([[0, 5], [0, 2], [1, 1]])), 1)


@pytest.mark.parametrize(("rows", "bias"), [(36, True), (1, False)])
def test_the_quick_linear_layer_has_torchs_value_and_first_two_derivatives(rows, bias):
    torch.manual_seed(0)
    quick, plain = Linear(300, 256, bias), torch.nn.Linear(300, 256, bias).double()
    plain.load_state_dict(quick.state_dict())
    wide = torch.randn(rows, 301)

    def derivatives(layer):
        x = wide.to(layer.weight.dtype)[:, 1:].requires_grad_()
        value = layer(x)
        inputs = x, *layer.parameters()
        first = torch.autograd.grad(value.tanh().sum(), inputs, create_graph=True)
        return [value, *first, *torch.autograd.grad(first[0].square().sum(), inputs)]

    found, expected = derivatives(quick), derivatives(plain)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4, check_dtype=False)
