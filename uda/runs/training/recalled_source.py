"""A source recalled from a model, for a method that is trained with no source images."""

from pathlib import Path

import torch
from torch import Tensor

from uda.data import Domain, Sample
from uda.data.readers.feature_files import FeatureRow
from uda.features.embedder import Embedder
from uda.functional.schedules import derive_seed
from uda.inference.model import Model
from uda.recipe.memory import DRAWN_PER_CLASS, recall
from uda.recipe.sources import surer_half

DRAWN, BORROWED = 0, 1


@torch.no_grad()
def recalled_source(model: Model, target: Domain, embed: Embedder) -> Domain:
    """Rows drawn from its class statistics. A class with none borrows from the target."""
    statistics, features = model.statistics.get("backbone"), embed(target.samples).features
    opinion = model.head.cpu()(features).logits.log_softmax(dim=1)
    counts = dict(enumerate(statistics["counts"].tolist())) if statistics else {}
    samples: list[Sample] = []

    def add(name: str, group: int, row: Tensor) -> None:
        own = row[: embed.given.columns].numpy()  # As a file would hold it, before any lift.
        samples.append(FeatureRow("recalled", name, group=group, features=own, file=Path()))

    for number, name in enumerate(model.known_classes):
        if statistics and (count := min(counts.get(number, 0), DRAWN_PER_CLASS)):
            for seed in (derive_seed(f"recalled[{number}][{row}]") for row in range(count)):
                add(name, DRAWN, recall(statistics, torch.tensor([number]), seed)[0])
        else:
            for row in surer_half(opinion, number):
                add(name, BORROWED, features[row])
    return Domain("model", samples)
