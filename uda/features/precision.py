"""Which embedding a run's cached features are computed in."""

import heapq
import logging
from pathlib import Path
from typing import Literal

import torch

from uda.data import Preprocessing, Task
from uda.features.cache import try_embedding
from uda.networks import Backbone
from uda.networks.backbones.engines import Embedding, native_embeddings
from uda.storage.checkpoints import read_checkpoint

log = logging.getLogger(__name__)

MIN_WEIGHTS = 5_000_000  # A smaller network would not repay its conversion.
PROBES_PER_DOMAIN = 2


def choose_embedding(
    wanted: Embedding | Literal["auto"],
    cache_dir: Path,
    task: Task,
    backbone: Backbone,
    sizes: Preprocessing,
    device: torch.device,
    resume_point: Path | None,
) -> None:
    """A run goes on in the one that it began in, whatever the machine."""
    if wanted == "auto":
        is_heavy = sum(weight.numel() for weight in backbone.parameters()) >= MIN_WEIGHTS
        is_tuned = is_heavy and backbone.pretrained
        wanted = native_embeddings(device)[0] if is_tuned else "float32"
        if wanted == "int8" and len(backbone.members) > 1:
            wanted = "float32"  # A pair is chosen for accuracy, which int8 loses on hard targets.
    if resume_point:
        backbone.embed_in(read_checkpoint(resume_point).get("embedding", "float32"))
    elif wanted != "float32":
        probes = [
            sample
            for domain in filter(None, (task.source, task.target))
            for sample in heapq.nsmallest(PROBES_PER_DOMAIN, domain.samples, lambda s: s.digest)
        ]
        try_embedding(wanted, probes, backbone, sizes, cache_dir, device)
    if backbone.embedding != "float32":
        log.info(
            f"Features are computed in {backbone.embedding}; embedding=float32 is slower and exact."
        )
