"""Seeded properties of the equations, and the inputs on which plain versions of them break."""

import pytest
import torch

from uda import functional as fn

seeds = pytest.mark.parametrize("seed", range(5))


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def gradient(function, x):
    x = x.clone().requires_grad_()
    value = function(x)
    assert value.isfinite().all()
    return torch.autograd.grad(value.sum(), x)[0]


@seeds
def test_exp_undoes_log(seed):
    x = fn.to_sphere(normal(seed, 20, 7), 3.0)
    torch.testing.assert_close(fn.exp_map(fn.log_map(x, 3.0), 3.0), x, atol=1e-5, rtol=0)


@pytest.mark.parametrize("height", [10.0, -10.0, 0.0])
@pytest.mark.parametrize("offset", [0.0, 1e-20, 1e-4])
def test_maps_are_finite_at_the_poles_and_at_zero(height, offset):
    x = torch.tensor([[offset, 0.0, height]])
    assert gradient(lambda x: fn.log_map(x, 10.0), x).isfinite().all()
    assert gradient(lambda v: fn.exp_map(v, 10.0), x[:, :2]).isfinite().all()


def test_log_map_is_the_identity_at_the_north_pole():
    slope = gradient(lambda x: fn.log_map(x, 10.0), torch.tensor([[0.0, 0.0, 10.0]]))
    torch.testing.assert_close(slope, torch.tensor([[1.0, 1.0, 0.0]]))


def test_a_row_that_relu_zeroes():
    through = gradient(lambda x: fn.log_map(fn.spherical_relu(x, 10.0), 10.0), -torch.ones(1, 4))
    assert through.eq(0).all()


def test_losses_are_zero_with_nothing_to_compare():
    labels = torch.zeros(4, dtype=torch.long)
    for loss in (
        lambda x: fn.robust_loss(x, labels, torch.zeros(4)),
        lambda x: fn.inter_class_loss(x, labels, torch.zeros(3), 3),
    ):
        assert loss(normal(0, 4, 3)) == 0
        assert gradient(loss, normal(0, 4, 3)).abs().max() < 1e-6


@seeds
@pytest.mark.parametrize("rank", [None, 1, 4])
def test_grassmann_distance_equals_the_projector_form(seed, rank):
    source, target = normal(seed, 2, 10, 30).double()

    def projector(batch):
        basis = torch.linalg.svd(batch - batch.mean(0)).Vh[: rank or 9]
        return basis.T @ basis

    plain = (projector(source) - projector(target)).square().sum() / 30**2
    torch.testing.assert_close(
        fn.grassmann_distance(source, target, rank), plain, rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("rank", [None, 10, 48])
@pytest.mark.parametrize("repeats", [1, 45, 49])
def test_repeated_rows_keep_the_gradient_bounded(rank, repeats):
    source, target = normal(0, 2, 50, 1024)
    usual = gradient(lambda x: fn.grassmann_distance(x, target), source).norm()
    source[1 : repeats + 1] = source[0]
    assert gradient(lambda x: fn.grassmann_distance(x, target, rank), source).norm() < 100 * usual


@pytest.mark.parametrize("rank", [None, 3, 6])
def test_a_batch_larger_than_its_width(rank):
    source, target = normal(0, 2, 20, 4)
    assert gradient(lambda x: fn.grassmann_distance(x, target, rank), source).norm() < 1


def test_tied_eigenvalues_among_the_kept():
    axes = torch.eye(9).double()[:4] * torch.tensor([[2.0], [2.0], [2.0], [1.0]])
    source, target = torch.cat([axes, -axes]).requires_grad_(), normal(0, 8, 9).double()
    assert torch.autograd.gradcheck(lambda x: fn.grassmann_distance(x, target, 3), source)


def test_mixed_precision_changes_nothing():
    source, target = normal(0, 2, 8, 64).bfloat16()
    for function in (fn.grassmann_distance, lambda x, _: fn.exp_map(fn.log_map(x, 8.0), 8.0)):
        with torch.autocast("cpu", torch.bfloat16):
            mixed = function(source, target)
        torch.testing.assert_close(mixed, function(source.float(), target.float()), rtol=0, atol=0)


@seeds
def test_fitting_all_classes_at_once_equals_fitting_each(seed):
    distances, labels = normal(seed, 300).square() / 20, normal(seed + 9, 300, 4).argmax(1)
    trust, mixture = fn.fit_mixture(distances, labels, 4)
    for k in range(4):
        own = distances[labels == k]
        alone, fit = fn.fit_mixture(own, torch.zeros(len(own), dtype=torch.long), 1)
        torch.testing.assert_close(trust[labels == k], alone)
        torch.testing.assert_close(mixture.variance[k], fit.variance[0])


def test_outliers_small_classes_and_identical_rows():
    distances = torch.cat([normal(0, 40).abs() / 50, torch.tensor([0.9, 0.1, 0.2, 0, 0, 0])])
    labels = torch.tensor([0] * 41 + [1, 1] + [3, 3, 3])
    trust, mixture = fn.fit_mixture(distances, labels, 4)
    assert trust[:40].median() > 0.5
    assert trust[40] < 1e-3
    assert trust[41:43].eq(0).all()
    assert torch.cat([trust, *mixture]).isfinite().all()
