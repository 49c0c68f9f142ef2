"""An unrelated backbone's view of a run's images, for the estimate of a run that has only one."""

from pathlib import Path
from typing import NamedTuple

import torch

from uda.data import Preprocessing
from uda.errors import UdaError
from uda.features.cache import Embed, cached_features
from uda.inference.model import Model
from uda.networks.backbones.engines import Embedding
from uda.runs.assembly import create_network
from uda.runs.config.settings import NetworkSettings
from uda.runs.recall import with_recall

# Half the work of 224 pixels, which keeps the estimate a small part of a quick run.
IMAGE_SIZE = 160


class SecondOpinion(NamedTuple):
    """`name` is the key of its class statistics in a checkpoint."""

    name: str
    embed: Embed


def second_opinion(
    chosen: NetworkSettings,
    recalled: Model | None,
    cache_dir: Path,
    device: torch.device,
    embedding: Embedding = "float32",
) -> SecondOpinion:
    """Raises a `UdaError` that says why, where there is none to be had."""
    network = create_network(chosen, "second_opinion", frozen=True, image_size=IMAGE_SIZE)
    name = f"second_opinion {network.fingerprint()}"
    sizes = Preprocessing.for_crop(IMAGE_SIZE, "center", network.mean, network.std)
    # It only judges, so it needs no trial. int8 would leave its convolutions as they are.
    network.embed_in("float32" if embedding == "int8" else embedding)
    embed = cached_features(network, sizes, cache_dir, device)
    if not recalled:
        return SecondOpinion(name, embed)
    if name not in recalled.statistics:
        raise UdaError(
            f"The model does not hold what its source looks like to {chosen.name}. One that is "
            "trained with estimate=true does."
        )
    return SecondOpinion(name, with_recall(embed, recalled.statistics[name], recalled.classes))
