"""Which precision a run's cached features are computed in."""

import heapq
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.choices import Embedding
from uda.data.domain import Domain
from uda.errors import UdaError
from uda.features.cache import FeatureCache
from uda.features.views import View
from uda.messages import log
from uda.networks.backbones.engines import automatic_embedding
from uda.networks.backbones.streams import MIN_WEIGHTS
from uda.networks.backbones.weights import first_line
from uda.storage.cache_space import CacheSpace

PROBES_PER_DOMAIN, MIN_COSINE = 2, 0.96


def choose_embedding(
    wanted: Embedding | Literal["auto"],
    views: Sequence[View],
    domains: Sequence[Domain],
    space: CacheSpace,
    device: torch.device,
) -> Embedding:
    """Give the views' networks `wanted`, if on a few of these images it stays close to float32."""
    networks = [view.network for view in views]
    if wanted == "auto":
        is_heavy = sum(network.weight_count for network in networks) >= MIN_WEIGHTS
        is_worth_it = is_heavy and networks[0].spec["pretrained"]
        wanted = automatic_embedding(device) if is_worth_it else "float32"
    if wanted != "float32" and (problem := _trial(wanted, views, domains, space, device)):
        log.warning(f"The backbone cannot run in {wanted} ({problem}), so float32 is used.")
        wanted = "float32"
    for network in networks:
        network.embed_in(wanted)
    return wanted


def _trial(
    embedding: Embedding,
    views: Sequence[View],
    domains: Sequence[Domain],
    space: CacheSpace,
    device: torch.device,
) -> str | None:
    """What is wrong with this embedding, if anything."""
    probes = [
        sample
        for domain in domains
        for sample in heapq.nsmallest(PROBES_PER_DOMAIN, domain.samples, lambda s: s.digest)
    ]

    def features(embedding: Embedding) -> list[Tensor]:
        for view in views:
            view.network.embed_in(embedding)
        return FeatureCache(views, space, device).by_view(probes)

    exact = features("float32")
    try:
        cosine = float(torch.cat(list(map(F.cosine_similarity, exact, features(embedding)))).min())
    except UdaError:
        raise
    except Exception as error:  # Converters fail in as many ways as networks can be written.
        return first_line(error)
    return None if cosine >= MIN_COSINE else f"its features stray, to a cosine of {cosine:.2f}"
