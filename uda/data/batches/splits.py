"""A domain together with a network's inputs and its class numbers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uda.data.batches.inputs import Features, Inputs
from uda.data.batches.sampler import hold_out, hold_out_subjects
from uda.data.domain import Domain
from uda.data.summary import warn_of_shared
from uda.functional.schedules import sample_rows

UNLABELLED = -1


class Split(NamedTuple):
    """`labels` [n] are class numbers, or −1 where there is none that the source knows."""

    domain: Domain
    inputs: Inputs
    labels: Tensor

    @property
    def features(self) -> Tensor:
        """[n, width], for a split of cached features."""
        assert isinstance(self.inputs, Features)
        return self.inputs.features

    def sampled(self, limit: int) -> "Split":
        if len(self.labels) <= limit:
            return self
        return self.subset(sample_rows(len(self.labels), limit).tolist())

    def subset(self, rows: list[int]) -> "Split":
        return Split(self.domain.subset(rows), self.inputs.subset(rows), self.labels[rows])


def class_numbers(domain: Domain, classes: Sequence[str]) -> Tensor:
    numbers: dict[str | None, int] = {name: row for row, name in enumerate(classes)}
    return torch.tensor([numbers.get(label, UNLABELLED) for label in domain.labels])


def held_apart(
    source: Domain, classes: Sequence[str], share: float, seed: int
) -> tuple[Domain, Domain]:
    """The images to train on, and the hold-out."""
    labels, subjects = class_numbers(source, classes).numpy(), [s.subject for s in source.samples]
    if any(subjects):
        held = hold_out_subjects(labels, [own or "" for own in subjects], share, seed)
    else:
        held = hold_out(labels, share, seed)
    kept, apart = (source.subset(np.flatnonzero(rows)) for rows in (~held, held))
    warn_of_shared({"source": kept, "source_validation": apart})
    return kept, apart


def given_answers(splits: Mapping[str, Split]) -> Tensor:
    """For each target image [n], the class that the user gave it to train on, or −1."""
    given: dict[bytes, int] = {}
    if answered := splits.get("target_labelled"):
        digests = (sample.digest for sample in answered.domain.samples)
        given = dict(zip(digests, answered.labels.tolist(), strict=True))
    samples = splits["target"].domain.samples
    return torch.tensor([given.get(sample.digest, -1) if given else -1 for sample in samples])
