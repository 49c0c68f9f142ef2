"""A run's splits as problems for the labeller, one per backbone."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from uda.data.batches.datamodule import Split
from uda.functional.propagation import Problem


def problem_of(
    splits: Mapping[str, Split], features_of: Callable[[Split], Tensor], classes: int
) -> Problem:
    """The target's scoring labels are not read."""
    source, answered = splits["source"], splits.get("target_labelled")
    groups = torch.tensor([sample.group for sample in source.domain.samples])
    problem = Problem.plain(
        features_of(source), source.labels, features_of(splits["target"]), classes
    )
    problem = problem._replace(groups=groups)
    if answered is None:
        return problem
    return problem._replace(answered=features_of(answered), answers=answered.labels)


def by_member(problem: Problem, widths: Sequence[int]) -> list[Problem]:
    """Features that lie side by side, taken apart."""
    parts = (
        rows.split(list(widths), dim=1)
        for rows in (problem.source, problem.target, problem.answered)
    )
    return [
        problem._replace(source=s, target=t, answered=a) for s, t, a in zip(*parts, strict=True)
    ]


def given_answers(splits: Mapping[str, Split]) -> Tensor:
    """For each target image [n], the class that the user gave it to train on, or −1."""
    given: dict[bytes, int] = {}
    if answered := splits.get("target_labelled"):
        digests = (sample.digest for sample in answered.domain.samples)
        given = dict(zip(digests, answered.labels.tolist(), strict=True))
    samples = splits["target"].domain.samples
    return torch.tensor([given.get(sample.digest, -1) if given else -1 for sample in samples])
