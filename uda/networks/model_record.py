"""What a checkpoint says of its model, beside the weights: all that it takes to build it again."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from uda.choices import Embedding
from uda.networks.head_layers import Layers
from uda.storage.upgrade import FORMAT_VERSION

LIBRARIES = "torch", "torchvision", "timm", "transformers"


def model_record(
    head: Layers | None,
    classes: Sequence[str],
    preprocessing: Mapping[str, Any],
    decoding: Mapping[str, Any],
    embedding: Embedding,
) -> dict[str, Any]:
    """The backbone's spec lies in `hyper_parameters`, where Lightning looks for it."""
    return {
        "format_version": FORMAT_VERSION,
        "versions": {name: version(name) for name in LIBRARIES},
        "head": head,
        "classes": list(classes),
        "preprocessing": dict(preprocessing),
        "decoding": dict(decoding),
        "embedding": embedding,
    }
