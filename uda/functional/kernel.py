"""Kernel ridge regression that leaves each row out, to relabel a row from all the others."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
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

    def vote(guesses: Tensor) -> Tensor:
        votes = weights * F.one_hot(torch.cat([labels, guesses]), classes)
        return guessed @ (basis.T @ votes) - leverage * votes[len(source) :]

    return vote


def ridge_votes(source: Tensor, labels: Tensor, target: Tensor, classes: int) -> Tensor:
    """Linear ridge regression from [m, d] to centred one-hot labels, applied to [n, d] → [n, K]."""
    centre, wanted = source.mean(dim=0), F.one_hot(labels, classes).float()
    gram = (centred := source - centre).T @ centred
    gram.diagonal().add_(gram.diagonal().mean() + 1e-8)
    return (target - centre) @ torch.linalg.solve(gram, centred.T @ (wanted - wanted.mean(dim=0)))


def _kernel(rows: Tensor, columns: Tensor) -> Tensor:
    return (rows @ columns.T).sub_(1).mul_(2).exp_()


def _divide_by_root(rows: Tensor, gram: Tensor, ridge: float) -> Tensor:
    """rows · U⁻¹, where UᵀU = gram + ridge·I."""
    gram = gram.double()
    gram.diagonal().add_(ridge)
    root = torch.linalg.cholesky(gram, upper=True).float()
    return torch.linalg.solve_triangular(root, rows, upper=True, left=False)
