"""Class names as features, through the text tower of SigLIP."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from uda.data.cache import RowCache
from uda.data.domain import DIGEST_BYTES, Sample
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.dormant import Dormant
from uda.networks.backbones.hugging_face import text_tower
from uda.storage.atomic import encode
from uda.storage.cache_space import CacheSpace

PROMPT = "a photo of {}"
NAMES_AT_ONCE = 64


def has_text_tower(network: Backbone | Dormant) -> bool:
    origin = network.spec["origin"]
    return (
        origin["library"] == "huggingface" and "siglip" in origin["config"]["model"]["model_type"]
    )


def name_features(
    network: Backbone | Dormant, classes: Sequence[str], prompt: str | None, space: CacheSpace
) -> Tensor:
    """[K, d], in the space of the same network's image features."""
    sentences = [
        (prompt or PROMPT).replace("{}", name.replace("_", " ")).lower() for name in classes
    ]
    keys = [Sample(s, _digest=hashlib.sha256(encode(s)).digest()[:DIGEST_BYTES]) for s in sentences]

    @torch.no_grad()
    def embed(missing: list[Sample]) -> Iterator[np.ndarray]:
        file = Path(origin["weights"] or "")
        tokenizer, tower = text_tower(origin["name"], file if file.is_file() else None)
        # The tower reads its last position, so it needs the padding that it was trained with.
        how = {"padding": "max_length", "max_length": tower.config.max_position_embeddings}
        tokens = tokenizer(
            [key.path for key in missing], truncation=True, return_tensors="pt", **how
        )
        for block in tokens["input_ids"].split(NAMES_AT_ONCE):
            yield tower(input_ids=block).pooler_output.numpy()

    origin = network.spec["origin"]
    folder = space.folder / "names" / f"v1-{network.fingerprint()}"
    table = RowCache(folder, (network.width,), np.float32, space)
    return torch.from_numpy(table.rows(keys, embed, "Reading the names"))
