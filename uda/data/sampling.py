"""Samples that keep the rare classes whole."""

import hashlib
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from uda.data.domain import Domain, Task
from uda.errors import UdaError
from uda.storage.atomic import encode


def evenly(labels: Sequence[Hashable], order: Iterable[int], limit: int) -> list[int]:
    """At most `limit` rows, sorted. The classes take turns, each with its next row in `order`."""
    seen, turns = Counter[Hashable](), []
    for place, row in enumerate(order):
        seen[labels[row]] += 1
        turns.append((seen[labels[row]], place, row))
    return sorted(row for *_, row in sorted(turns)[:limit])


def sampled(task: Task, limit: int, seed: int) -> Task:
    """It reads no image, and no label but the source's. Answered images come first."""
    answered = {s.path for s in task.target_labelled.samples} if task.target_labelled else set()
    if task.source and limit < (classes := len(set(task.source.labels))):
        raise UdaError(f"dataset.sample={limit} cannot hold {classes} classes. Raise it.")

    def of(domain: Domain, labels: Sequence[Hashable] | None = None) -> Domain:
        if len(domain) <= limit:
            return domain
        paths = [sample.path for sample in domain.samples]
        start = len(os.path.dirname(os.path.commonprefix(paths)))  # A moved folder draws the same.
        keys = [
            (p not in answered, hashlib.sha256(encode(f"{seed} {p[start:]}")).digest())
            for p in paths
        ]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        most = max(limit, len(answered.intersection(paths)))
        rows = evenly(labels, order, limit) if labels else sorted(order[:most])
        note = f"a sample of its {len(domain):,} images; `uda predict` classes them all"
        return replace(domain.subset(rows), notes=(*domain.notes, note))

    source, test = task.source and of(task.source, task.source.labels), task.target_test
    return replace(task, source=source, target=of(task.target), target_test=test and of(test))
