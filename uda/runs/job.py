"""What a run that is fitted and a run that is trained have in common."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import torch

from uda.answers import earlier
from uda.answers.lineage import Lineage, contents_of
from uda.answers.plan import set_aside
from uda.choices import Embedding
from uda.data.batches.inputs import Features
from uda.data.batches.splits import Split
from uda.data.domain import Domain, Task
from uda.data.readers.feature_files import feature_width, stacked
from uda.features.cache import Embed, FeatureCache
from uda.features.copies import warn_of_copies
from uda.features.precision import choose_embedding
from uda.features.views import Frozen, View
from uda.inference.model import Model
from uda.messages import log
from uda.runs.config.identity import settings_used, short_hash
from uda.runs.config.settings import Settings
from uda.runs.devices import Placement
from uda.runs.folder import RunFolder
from uda.storage.cache_space import CacheSpace


@dataclass
class Job:
    """`start` is the model that it begins from, and `consulted` the members that only judge."""

    settings: Settings
    task: Task
    name: str
    folder: RunFolder
    start: Model | None
    placement: Placement
    consulted: list[View]
    started: float = field(default_factory=time.monotonic)

    @cached_property
    def space(self) -> CacheSpace:
        return self.settings.cache_space()

    @cached_property
    def ordered(self) -> Task:
        """The task with the source and the target in `content_order`."""
        source, target = (
            d and d.subset(content_order(d)) for d in (self.task.source, self.task.target)
        )
        return replace(self.task, source=source, target=target or self.task.target)

    @cached_property
    def lineage(self) -> Lineage:
        """What its model will have learnt from, with the one that it starts from."""
        before, task = Lineage(), self.task
        if self.start and self.start.learnt_from:
            before = Lineage.from_stored(self.start.learnt_from)
        elif self.settings.start_from:
            before = earlier.lineage_of(self.settings.start_from)
        return before.after(*map(contents_of, (task.source, task.target_labelled, task.target)))

    @cached_property
    def set_aside(self) -> torch.Tensor:
        """The rows of the `ordered` target that are kept for the audit."""
        contents = contents_of(self.ordered.target)
        kept = set(set_aside(contents, self.lineage))
        return torch.tensor([image in kept for image in contents]).nonzero().squeeze(1)

    @property
    def recalled(self) -> Model | None:
        """The model that stands in for the source, if there are no source images."""
        return None if self.task.source else self.start

    def features(self, views: Sequence[View], begun_in: Embedding | None = None) -> Embed:
        """A run goes on in the embedding that it began in, whatever the machine."""
        if feature_width(self.task):
            return lambda samples: Features(torch.from_numpy(stacked(samples)))
        domains = [domain for domain in (self.task.source, self.task.target) if domain]
        how = self.space, self.placement.device
        embedding = begun_in or choose_embedding(self.settings.embedding, views, domains, *how)
        if embedding != "float32":
            log.info(
                f"Features are computed in {embedding}; embedding=float32 is slower and exact."
            )
        for view in views:
            view.network.embed_in(embedding)
        for view in self.consulted:  # They only judge. int8 would leave convolutions as they are.
            view.network.embed_in("float32" if embedding == "int8" else embedding)
        return FeatureCache(views, *how)

    def warn_of_copies(self, splits: Mapping[str, Split], first: Frozen) -> None:
        """By the `first` member's cached features, which only a pretrained one makes telling."""
        if first.spec["pretrained"] and not feature_width(self.task):
            real = {
                n: s for n, s in splits.items() if n in self.task.splits and n != "target_labelled"
            }
            rows = {n: cast(Features, s.inputs).features[:, : first.width] for n, s in real.items()}
            warn_of_copies(replace(self.task, **{n: s.domain for n, s in real.items()}), rows)  # type: ignore[arg-type]

    def shown(self, title: str) -> dict[str, Any]:
        """The config for W&B. Runs share a `variant` if they differ in task and seed alone."""
        shared = settings_used(self.folder.identity, {}) | {"seed": None}
        variant = f"{title}, {self.settings.backbone.label}, {short_hash(shared)}"
        return self.settings.stored() | {"task": self.name, "title": title, "variant": variant}

    def consulted_features(self) -> FeatureCache:
        return FeatureCache(self.consulted, self.space, self.placement.device)

    def description(self) -> dict[str, Any]:
        """The part of result.json that the settings give."""
        settings = self.settings
        return {
            "method": settings.method.name,
            "dataset": settings.dataset.name,
            "protocol": settings.dataset.protocol_name,
            "task": self.name,
            "seed": settings.seed,
            "backbone": settings.backbone.label,
            "adapter": settings.backbone.adapter,
            "selection": settings.selection,
            "method_defaults": settings.method.defaults,
            "settings": settings_used(self.folder.identity, settings.method.defaults),
            "classes": list(self.task.classes or ()),
            "world_size": self.placement.processes,
        }


def content_order(domain: Domain) -> list[int]:
    """Rows by their images' hashes, since the order of class folders would betray target labels."""
    return sorted(range(len(domain)), key=lambda row: domain.samples[row].digest)
