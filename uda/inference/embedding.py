"""Images as features, read and cached as a run would, for `uda embed` and `Model.embed`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from uda.data.domain import Domain
from uda.data.images.decoding import Decoding
from uda.data.images.faults import Fault, decoded_as, inspect_images, listing
from uda.data.readers.feature_files import FeatureRow, write_feature_file
from uda.errors import UdaError
from uda.features.cache import FeatureCache
from uda.features.views import View
from uda.messages import log
from uda.storage.cache_space import CacheSpace


def readable(
    images: Domain, decoding: Decoding, keep_range: bool, cache_dir: Path, skip_unreadable: bool
) -> Domain:
    """`images`, each with its decoding."""
    if any(isinstance(sample, FeatureRow) for sample in images.samples):
        raise UdaError(f"{images.name} holds features already. Give images.")
    found = inspect_images(images, decoding, cache_dir)
    facts = {row: fact for row, fact in enumerate(found) if not isinstance(fact, Fault)}
    if faults := [fact for fact in found if isinstance(fact, Fault)]:
        message = f"{len(faults):,} images cannot be read:\n{listing(faults)}"
        if not (skip_unreadable and facts):
            raise UdaError(f"{message}\nRepair or remove them, or add skip_unreadable=true.")
        log.warning(message)
    return decoded_as(images.subset(facts), list(facts.values()), decoding, keep_range)


def embed(
    images: Domain,
    views: Sequence[View],
    space: CacheSpace,
    device: torch.device,
    output: Path | None,
) -> np.ndarray:
    """[n, width], which `output` gets too, with the paths and any labels."""
    if output and output.suffix != ".npz":
        raise UdaError(f"output={output} must end in .npz.")
    features = FeatureCache(views, space, device)(images.samples).features.numpy()
    if output:
        write_feature_file(output, images.samples, features)
    return features
