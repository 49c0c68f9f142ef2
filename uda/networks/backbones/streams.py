"""A frozen transformer under AVX-512: one image on each core, with oneDNN's packed weights.

One image's activations stay within a core's cache, and no core waits for another at each layer.
"""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from uda.networks.backbones.hugging_face import Pooled
from uda.networks.linear import HAS_ONEDNN

MIN_WEIGHTS = 5_000_000  # A smaller network would not repay its conversion.
# With AVX2 alone, torch's own products on whole batches are a fifth faster.
IS_FASTER = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _Packed(nn.Module):
    """A linear layer. It keeps the plain `weight` too, which some networks read."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())
        self.activation: tuple[str, list[float], str] = "none", [], ""

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *self.activation)


def suits_streams(backbone: nn.Module, device: torch.device) -> bool:
    """Only Hugging Face's networks are known to keep no state from one call to the next."""
    layers = (part for part in backbone.modules() if type(part) is nn.Linear)
    return (
        IS_FASTER
        and device.type == "cpu"
        and isinstance(backbone.network, Pooled)
        and sum(layer.weight.numel() for layer in layers) >= MIN_WEIGHTS
    )


def in_type(backbone: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy to run in `dtype`, which shares the weights that have it already."""
    weights = {id(w): nn.Parameter(w.detach().to(dtype), False) for w in backbone.parameters()}
    copied = copy.deepcopy(backbone, weights).to(dtype)
    for network in copied.modules():
        if isinstance(network, Pooled) and hasattr(network.model, "set_attn_implementation"):
            network.model.set_attn_implementation("eager")  # A CPU's fused kernel is slower.
    return copied


def streamed(backbone: nn.Module, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Images [b, 3, h, w] → float32 features [b, d], each as it would be alone."""
    network, threads = _packed(in_type(backbone, dtype)), torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)

    @torch.inference_mode()
    def one(image: Tensor) -> Tensor:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        return network(image.to(dtype)).float()

    def engine(images: Tensor) -> Tensor:
        before = torch.get_num_threads()
        try:
            return torch.cat(list(pool.map(one, images.split(1))))
        finally:
            torch.set_num_threads(before)  # Or threads that start later would inherit the one.

    return engine


def _packed(network: nn.Module) -> nn.Module:
    parent: Any
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, _Packed(layer))
        if type(parent).__name__ == "SiglipMLP" and parent.config.hidden_act == "gelu_pytorch_tanh":
            parent.fc1.activation, parent.activation_fn = ("gelu", [], "tanh"), nn.Identity()
    return network
