"""Learn from answers: a Gaussian process on what the opinions got wrong."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS, REACH = 8, 0.97
# How much each kernel varies before the answers have spoken: in the order of `kernels_for`.
SCALES, NOISE = (0.5, 0.2, 0.5, 0.06), 0.01
SLIP = 0.05  # The chance that a good opinion misses an answer altogether.
TRUSTS = (0.0, 0.5, 1.0)
SETTINGS, JUDGING_ANSWERS = 96, 100


class Prior(NamedTuple):
    """`opinions` [J, n, K] with their `weights` [J], and `kernels` [L, n, n] on the same images."""

    opinions: Tensor
    weights: Tensor
    kernels: Tensor


def kernels_for(features: Sequence[Tensor], whitened: Sequence[Tensor], opinions: Tensor) -> Tensor:
    """For each view's unit rows [n, d], their cosines and the diffusion over their neighbours.

    Then the cosines of the `whitened` rows, and the chance that one of `opinions` [J, n, K] gives
    two images one class: through that, one answer renames a cluster.
    """
    kernels = []
    for rows in features:
        cosines = rows @ rows.T
        kernels += [SCALES[0] * cosines, SCALES[1] * diffusion(cosines)]
    together = (said := opinions.transpose(0, 1).flatten(1)) @ said.T / len(opinions)
    kernels.append(SCALES[2] * (rows := torch.cat(list(whitened), dim=1)) @ rows.T)
    return torch.stack([*(kernel / len(features) for kernel in kernels), SCALES[3] * together])


def diffusion(cosines: Tensor) -> Tensor:
    """(I − α D^−½ W D^−½)⁻¹ for the graph W of nearest neighbours, with a diagonal of 1."""
    nearest = cosines.topk(min(NEIGHBOURS + 1, len(cosines))).indices
    graph = torch.zeros_like(cosines).scatter_(1, nearest, 1).fill_diagonal_(0)
    graph = graph + graph.T
    scale = graph.sum(dim=1).clamp(min=1).rsqrt()
    laplacian = torch.eye(len(graph)) - REACH * scale[:, None] * graph * scale
    kernel = torch.cholesky_inverse(torch.linalg.cholesky(laplacian))
    scale = kernel.diagonal().rsqrt()
    return scale[:, None] * kernel * scale


def combine(prior: Prior, rows: Tensor, answers: Tensor) -> Tensor:
    """Class probabilities [n, K], given the classes `answers` [a] of the images `rows` [a].

        P = Σ_j w_j O_j,   w_j ∝ weight_j · √(Π_a O_j[a, y_a])
        beliefs = t P + G[:, A] (G[A, A] + σ² I)⁻¹ (Y − t P[A]),   G = Σ_l θ_l kernel_l

    with P and Y less 1/K. The trust t, the scales θ and the noise σ² are their posterior means.
    """
    opinions, classes = prior.opinions, prior.opinions.shape[2]
    fits = ((1 - SLIP) * opinions[:, rows, answers] + SLIP / classes).log().sum(dim=1)
    mixture = torch.tensordot((prior.weights.log() + fits / 2).softmax(dim=0), opinions, 1)
    if not len(rows):
        return mixture
    # A class that no opinion and no answer speaks for is no part of an even guess.
    in_play = (mixture.amax(dim=0) > 0).index_fill(0, answers, True)
    even = in_play / in_play.sum()
    guess, truth = mixture - even, F.one_hot(answers, classes) - even
    columns = prior.kernels[:, rows]
    trust, scales, noise = _settings(columns[:, :, rows], guess[rows], truth)
    cross = torch.tensordot(scales, columns, 1)
    gram = cross[:, rows] + noise * torch.eye(len(rows))
    learnt = cross.T @ torch.linalg.solve(gram, truth - trust * guess[rows])
    beliefs = (even + trust * guess + learnt).clamp(min=0)
    return F.normalize(beliefs, p=1).index_copy(0, rows, truth + even)


def _settings(kernels: Tensor, guess: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Trust, scales [L] and noise: fixed log-normal draws, weighed by marginal likelihood."""
    few = slice(None, None, -(-len(truth) // JUDGING_ANSWERS))
    kernels, guess, truth = kernels[:, few, few], guess[few], truth[few]
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(SETTINGS, len(kernels) + 1, generator=generator).exp()
    scales, noises = draws[:, :-1], NOISE * draws[:, -1]
    grams = torch.tensordot(scales, kernels, 1) + noises[:, None, None] * torch.eye(len(truth))
    roots, trusts = torch.linalg.cholesky(grams), torch.tensor(TRUSTS)
    residuals = truth - trusts[:, None, None] * guess
    misfits = torch.einsum("sab,tab->st", torch.cholesky_inverse(roots), residuals @ residuals.mT)
    volumes = roots.diagonal(dim1=1, dim2=2).log().sum(dim=1, keepdim=True)
    # Each of K columns has about 2/K of a residual's variance, and all K move together.
    posterior = (-misfits / 4 - volumes).flatten().softmax(dim=0).view_as(misfits)
    return posterior.sum(dim=0) @ trusts, posterior.sum(dim=1) @ scales, posterior.sum(1) @ noises
