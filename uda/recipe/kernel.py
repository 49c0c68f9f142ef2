"""Kernel ridge regression that leaves each row out, to relabel a row from all the others."""

from collections.abc import Callable

import torch
from torch import Tensor

LANDMARKS = 2048
SOURCE_RIDGE, TARGET_RIDGE = 0.3, 3.0


Voter = Callable[[Tensor], Tensor]


def kernel_voter(
    source: Tensor, labels: Tensor, target: Tensor, classes: int, landmarks: int = LANDMARKS
) -> Voter:
    """A function from the target's guesses [n] to what the other rows say of each: [n, K].

    That is the class that kernel ridge regression predicts from all the other rows, which unlike a
    centre can follow a class of several clusters. For one-hot Y and a ridge Λ that trusts guesses
    less than labels, leaving row i out is proportional to

        (H Y)_i − H_ii Y_i,   H = K (K + Λ)⁻¹,   K_ij = exp(2 (cos_ij − 1))

    K is taken as ΦΦᵀ through at most `landmarks` rows (Nyström), so the cost is linear in m + n.
    """
    rows = torch.cat([source, target])
    marks = rows[torch.linspace(0, len(rows) - 1, min(len(rows), landmarks)).long()]
    basis = _divide_by_root(_kernel(rows, marks), _kernel(marks, marks), 1e-2)
    weights = torch.full((len(rows), 1), 1 / TARGET_RIDGE, device=rows.device)
    weights[: len(source)] = 1 / SOURCE_RIDGE
    basis = _divide_by_root(basis, basis.T @ (weights * basis), 1)  # Now H = basis·basisᵀ·Λ⁻¹.
    guessed = basis[len(source) :]
    leverage = guessed.square().sum(dim=1, keepdim=True)
    from_labels = basis.new_zeros(classes, basis.shape[1])
    from_labels.index_add_(0, labels, basis[: len(source)], alpha=1 / SOURCE_RIDGE)

    def vote(guesses: Tensor) -> Tensor:
        # Y is one-hot, so its product with the basis is a sum over each class's rows.
        sums = from_labels.index_add(0, guesses, guessed, alpha=1 / TARGET_RIDGE)
        return (guessed @ sums.T).scatter_add_(1, guesses[:, None], leverage / -TARGET_RIDGE)

    return vote


def ridge_votes(
    source: Tensor, labels: Tensor, target: Tensor, classes: int, ridge: float = 1
) -> Tensor:
    """Linear ridge regression from [m, d] to centred one-hot labels, applied to [n, d] → [n, K]."""
    centre, weights = fit_ridge(source, labels, classes, ridge)
    return (target - centre) @ weights


def fit_ridge(
    rows: Tensor, labels: Tensor, classes: int, ridge: float = 1
) -> tuple[Tensor, Tensor]:
    """The centre [d] and weights [d, K]. `ridge` is a share of the mean of the Gram's diagonal."""
    centre = rows.mean(dim=0)
    gram = (centred := rows - centre).T @ centred
    gram.diagonal().add_(ridge * gram.diagonal().mean() + 1e-8)
    sums = centred.new_zeros(classes, len(centre)).index_add_(0, labels, centred)
    return centre, torch.linalg.solve(gram, sums.T)


def _kernel(rows: Tensor, columns: Tensor) -> Tensor:
    return (rows @ columns.T).sub_(1).mul_(2).exp_()


def _divide_by_root(rows: Tensor, gram: Tensor, ridge: float) -> Tensor:
    """rows · U⁻¹, where UᵀU = gram + ridge·I."""
    gram = gram.double()
    gram.diagonal().add_(ridge)
    root = torch.linalg.cholesky(gram, upper=True).float()
    return torch.linalg.solve_triangular(root, rows, upper=True, left=False)
