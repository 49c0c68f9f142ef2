"""Images as features, read and cached as a run would, for `uda embed` and `Model.embed`."""

from pathlib import Path
from typing import Literal

import numpy as np

from uda.data.domain import Domain
from uda.data.images.decoding import Decoding
from uda.data.images.faults import Fault, decoded_as, inspect_images, name_unreadable
from uda.data.readers.feature_files import FeatureRow, write_feature_file
from uda.errors import UdaError
from uda.features.embedder import Embedder


def embed(
    images: Domain,
    embedder: Embedder,
    decoding: Decoding,
    keep_range: bool,
    skip_unreadable: bool,
    output: Path | None,
    embedding: Literal["auto", "float32"] | None = None,
) -> np.ndarray:
    """[n, width], which `output` gets too, with the paths and any labels."""
    if output and output.suffix != ".npz":
        raise UdaError(f"output={output} must end in .npz.")
    if any(isinstance(sample, FeatureRow) for sample in images.samples):
        raise UdaError(f"{images.name} holds features already. Give images.")
    found = inspect_images(images, decoding, embedder.space.folder)
    facts = {row: fact for row, fact in enumerate(found) if not isinstance(fact, Fault)}
    faults = [f"{fact.sample.path}: {fact.reason}" for fact in found if isinstance(fact, Fault)]
    name_unreadable(faults, skip_unreadable and bool(facts))
    images = decoded_as(images.subset(facts), list(facts.values()), decoding, keep_range)
    if embedding:
        embedder.choose(embedding, [images])
    features = embedder(images.samples).features.numpy()
    if output:
        write_feature_file(output, images.samples, features)
    return features
