"""DRMEA's Grassmann distance (Eq. 5) and its error bound (Theorem 3), from b × b matrices."""

import math
from typing import Any

import torch
from torch import Tensor

from uda.functional.precision import at_least_float32, with_float64

RIDGE = 1e-6
MIN_RELATIVE_GAP = 1e-3


@at_least_float32
def grassmann_distance(source: Tensor, target: Tensor, rank: int | None = None) -> Tensor:
    """‖UₛUₛᵀ − UₜUₜᵀ‖²_F / d², with U the top d′ = `rank` directions of a centred batch H.

    source [b, d], target [b′, d] → []. The default rank, b − 1, keeps every direction.

    With G = HHᵀ, the projector UUᵀ is Hᵀ(G + εI)⁻¹H, inverted on the kept directions only. The
    ridge ε lets a direction fade out as the batch loses rank, where an SVD's gradient explodes.
    """
    device, source, target = source.device, with_float64(source), with_float64(target)
    gram_s, gram_t, cross = _Grams.apply(source, target)
    inverse_s, inverse_t = _inverse(gram_s, source, rank), _inverse(gram_t, target, rank)
    kept_s, kept_t = inverse_s @ gram_s, inverse_t @ gram_t
    overlap = ((inverse_s @ cross) * (cross @ inverse_t)).sum()
    distance = (kept_s * kept_s.T).sum() + (kept_t * kept_t.T).sum() - 2 * overlap
    return (distance / source.shape[1] ** 2).to(source.dtype).to(device)


def covariance_spectrum(features: Tensor) -> Tensor:
    """The covariance's b largest eigenvalues, falling, with divisor b − 1: [b, d] → [b]."""
    centred = _centred(features)
    return torch.linalg.eigvalsh(centred @ centred.T).flip(0).clamp_min(0) / (len(features) - 1)


def error_index(source: Tensor, target: Tensor) -> Tensor:
    """e(d′) = √d′·(1/gapₛ + 1/gapₜ), gap = λ_d′ − λ_d′+1, from d′ = 1: [b, d], [b, d] → [b − 1]."""
    rows = min(len(source), len(target))
    gap_s, gap_t = (-covariance_spectrum(batch)[:rows].diff() for batch in (source, target))
    return torch.arange(1, rows).to(gap_s).sqrt() * (1 / gap_s.abs() + 1 / gap_t.abs())


def error_bound(source: Tensor, target: Tensor, delta: float = 0.05) -> Tensor:
    """2√2·E(δ)·e(d′), which holds with probability 1 − δ: [b, d], [b, d] → [b − 1].

    E(δ) = 4B/√b · (1 + √(ln(1/δ)/2)), with B the largest row norm.
    """
    largest_norm = with_float64(torch.cat([source, target])).double().norm(dim=1).max()
    rows = min(len(source), len(target))
    scale = 4 * largest_norm / math.sqrt(rows) * (1 + math.sqrt(math.log(1 / delta) / 2))
    return 2 * math.sqrt(2) * scale * error_index(source, target)


def _centred(batch: Tensor) -> Tensor:
    batch = with_float64(batch).double()
    return batch - batch.mean(dim=0)


def _inverse(gram: Tensor, batch: Tensor, rank: int | None) -> Tensor:
    # The second term covers a batch of identical rows, whose Gram matrix is rounding noise.
    ridge = RIDGE * gram.diagonal().mean() + RIDGE**2 * (batch[0].detach().square().sum() + 1)
    ridged = gram + ridge * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    if rank is None or rank >= len(gram) - 1:
        inverse = torch.linalg.inv_ex(ridged).inverse
    else:
        # eigh raises on NaN. Passed on instead, it lets the run name the term that failed.
        inverse = _TopInverse.apply(ridged.nan_to_num(1.0, 1.0, 1.0), rank)
    # One refinement shrinks the ridge's bias in a direction from ε/λ to (ε/λ)².
    return inverse + ridge * inverse @ inverse


class _Grams(torch.autograd.Function):
    """SSᵀ, TTᵀ and STᵀ of the centred batches, in float64.

    Autograd would take six products of the full width to go back; this takes one.
    """

    @staticmethod
    def forward(ctx: Any, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        both = torch.cat([source, target]).double()
        s, t = (batch.sub_(batch.mean(dim=0)) for batch in both.split([len(source), len(target)]))
        ctx.save_for_backward(both)
        return s @ s.T, t @ t.T, s @ t.T

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        (both,), (of_s, of_t, of_cross) = ctx.saved_tensors, gradients
        blocks = [of_s + of_s.T, of_cross], [of_cross.T, of_t + of_t.T]
        weights = torch.cat([_centred(torch.cat(row, dim=1)) for row in blocks])
        return (weights @ both).split([len(of_s), len(of_t)])


class _TopInverse(torch.autograd.Function):
    """Σ vvᵀ/λ over the largest eigenpairs.

    Autograd's rule for eigh divides by every eigenvalue gap. The Daleckii–Krein formula needs only
    the gaps between kept and dropped eigenvalues, so ties among the kept ones do no harm.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, rank: int) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        ctx.save_for_backward(values, vectors)
        ctx.rank = rank
        return (vectors[:, -rank:] / values[-rank:]) @ vectors[:, -rank:].T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (values, vectors), rank = ctx.saved_tensors, ctx.rank
        kept, dropped = values[-rank:, None], values[:-rank]
        slopes = torch.zeros_like(gradient)
        slopes[-rank:, -rank:] = -1 / (kept * kept.T)
        slopes[-rank:, :-rank] = 1 / (kept * (kept - dropped).maximum(MIN_RELATIVE_GAP * kept))
        slopes[:-rank, -rank:] = slopes[-rank:, :-rank].T
        return vectors @ (slopes * (vectors.T @ gradient @ vectors)) @ vectors.T, None
