"""Functions of the features of a batch, or of one batch from each domain."""

import torch
from torch import Tensor

from uda.functional.precision import at_least_float32, with_float64

BANDWIDTHS = 0.25, 0.5, 1, 2, 4


@at_least_float32
def squared_distances(rows: Tensor) -> Tensor:
    """‖xᵢ − xⱼ‖²: [n, d] → [n, n]."""
    lengths = (products := rows @ rows.T).diagonal()
    return (lengths[:, None] + lengths - 2 * products).clamp(min=0)


def multiple_kernel(rows: Tensor) -> Tensor:
    """Σᵤ exp(−‖xᵢ − xⱼ‖² / (γᵤ·m)), where m is the mean of those distances: [n, d] → [n, n]."""
    distances = squared_distances(rows)
    relative = distances / distances.detach().mean().clamp(min=1e-12)
    return torch.stack([(relative / -bandwidth).exp() for bandwidth in BANDWIDTHS]).sum(dim=0)


def squared_mmd(kernel: Tensor) -> Tensor:
    """The unbiased estimate, from a kernel [2b, 2b] whose first b rows are the source's → [].

    mean k(s, s′) + mean k(t, t′) − 2·mean k(s, t), where no row is paired with itself.
    """
    b = len(kernel) // 2
    within = kernel[:b, :b].sum() + kernel[b:, b:].sum() - kernel.diagonal().sum()
    return within / (b * (b - 1)) - 2 * kernel[:b, b:].mean()


@at_least_float32
def coral_loss(source: Tensor, target: Tensor) -> Tensor:
    """‖Cₛ − Cₜ‖²_F / 4d², of the two covariances: [b, d], [b′, d] → []."""
    return (source.T.cov() - target.T.cov()).square().mean() / 4


@at_least_float32
def feature_norm_loss(rows: Tensor, step: float = 1.0) -> Tensor:
    """The mean of (‖f‖ − (its present value + step))²: [b, d] → [].

    The value is always step². What counts is the gradient, which lengthens every row.
    """
    norms = rows.norm(dim=1)
    return (norms - norms.detach() - step).square().mean()


@at_least_float32
def squared_spectral_norm(rows: Tensor) -> Tensor:
    """σ₁², as the largest eigenvalue of the small Gram matrix: [b, d] → []."""
    # A diverged run is then reported by its loss, and not by a failure of the solver.
    gram = with_float64(rows @ rows.T).double().nan_to_num(0, 0, 0)
    return torch.linalg.eigvalsh(gram)[-1].to(rows.dtype).to(rows.device)


def dropout(rows: Tensor, share: float) -> Tensor:
    """The same as torch's, whose Bernoulli sampler is several times slower on a CPU."""
    return rows * torch.rand_like(rows).ge_(share).div_(1 - share) if share else rows
