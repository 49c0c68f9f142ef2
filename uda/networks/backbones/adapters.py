"""Low-rank adapters on a network's linear layers: W + (α/r)·BA, in which only A and B learn."""

import importlib.util
import re

from torch import nn

from uda.errors import UdaError

ALPHA_PER_RANK = 2


def require_peft() -> None:
    if not importlib.util.find_spec("peft"):
        raise UdaError("backbone.adapter=lora needs one more package: pip install peft")


def add_adapters(network: nn.Module, rank: int) -> None:
    """B starts at zero, so the features start as they were."""
    require_peft()
    from peft import LoraConfig, inject_adapter_in_model

    # Not its subclasses, whose owners may read their weights and never call them.
    layers = [name for name, layer in network.named_modules() if type(layer) is nn.Linear]
    if not layers:
        raise UdaError(
            "backbone.adapter=lora adapts linear layers, and this backbone has none. Choose a "
            "transformer, such as backbone=dinov2_small, or fine-tune with backbone.frozen=false."
        )
    pattern = "|".join(map(re.escape, layers))
    config = LoraConfig(r=rank, lora_alpha=ALPHA_PER_RANK * rank, target_modules=pattern)
    inject_adapter_in_model(config, network)


def merge_adapters(network: nn.Module) -> None:
    """Leave the plain network that computes the same."""
    from peft.tuners.lora import LoraLayer

    for name, layer in list(network.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            network.set_submodule(name, layer.get_base_layer())
    del network.peft_config
