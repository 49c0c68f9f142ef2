"""A linear layer that trains quickly in float32 on any x86 processor."""

from typing import Any

import torch
from torch import Tensor, nn


def onednn_works() -> bool:
    """Its operators are private to torch, so a release may drop or change them."""
    values = [[1, 2]], [[3, 4], [5, 6]], [1, 1]
    x, weight, bias = (torch.tensor(own, dtype=torch.float32, device="cpu") for own in values)
    try:
        forms = weight, weight.T.contiguous().T, torch.ops.mkldnn._reorder_linear_weight(weight)
        results = [torch.ops.mkldnn._linear_pointwise(x, w, bias, "none", [], "") for w in forms]
    except (AttributeError, RuntimeError, TypeError):
        return False
    return all(result.tolist() == [[12, 18]] for result in results)


# torch's own float32 products go to MKL, which has half of oneDNN's speed on AMD's processors.
HAS_ONEDNN = torch.backends.mkl.is_available() and onednn_works()
MIN_WEIGHTS = 2**16  # Below this, the call costs more than it saves.


class Linear(nn.Linear):
    """`nn.Linear`, up to rounding in training, and exactly so in evaluation and export."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self._suits_onednn(x):
            return _Product.apply(x, self.weight, self.bias)
        return super().forward(x)

    def _suits_onednn(self, x: Tensor) -> bool:
        return (
            HAS_ONEDNN
            and x.is_cpu
            and x.ndim == 2
            and x.dtype == self.weight.dtype == torch.float32
            and self.weight.numel() >= MIN_WEIGHTS
            and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        )


class _Product(torch.autograd.Function):
    """x·Wᵀ + bias: [b, m], [n, m], [n] → [b, n]. It can be differentiated any number of times."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if not (weight.is_contiguous() or weight.T.is_contiguous()):
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Product.apply(gradient, weight.T, None) if wanted[0] else None,
            _Product.apply(gradient.T, x.T, None) if wanted[1] else None,
            gradient.sum(dim=0) if wanted[2] else None,
        )
