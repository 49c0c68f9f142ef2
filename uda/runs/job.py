"""A run that has work to do: its networks, and what it takes from earlier runs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from uda.answers import earlier
from uda.answers.lineage import Lineage, contents_of
from uda.answers.plan import set_aside
from uda.choices import Embedding
from uda.data.batches.splits import Split, class_numbers
from uda.data.batches.transforms import Preprocessing
from uda.data.domain import Domain, Sample, Task
from uda.data.readers.feature_files import feature_width, stacked
from uda.errors import UdaError
from uda.features.copies import warn_of_copies
from uda.features.embedder import Embedder
from uda.features.views import views_of
from uda.functional.schedules import sample_rows
from uda.inference.model import Model
from uda.messages import log
from uda.networks.backbones.backbone import Backbone, GivenFeatures
from uda.networks.backbones.dormant import Dormant, Frozen
from uda.networks.saved_model import SavedModel
from uda.recipe.learning import POOL
from uda.recipe.lengths import lift_for
from uda.runs import devices
from uda.runs.backbones import consulted_views, preprocessing_for
from uda.runs.lookup import Found
from uda.storage.run_files import RunFiles

SAMPLE = "To start sooner, add dataset.sample=1000"
FASTER = (
    f"{SAMPLE}, or lower dataset.image_size.",
    f"{SAMPLE}. backbone.second.image_size=176 takes two thirds of the time and experiment=quick "
    "less, but both are less accurate.",
)


@dataclass
class Job(Found):
    """Making one fetches the members that only judge, which are `consulted`."""

    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.placement, self.space = (
            devices.place(self.settings.trainer),
            self.settings.cache_space(),
        )
        if self.placement.needs_processes:
            raise UdaError("Several devices need a process each: use `uda train`, or torchrun.")
        self.classes, width = list(self.task.classes or ()), feature_width(self.task)
        self.has_images = not width
        if width:
            own = (
                GivenFeatures.in_place_of(self.given.members)
                if self.given
                else GivenFeatures(width)
            )
            if own.columns != width:
                raise UdaError(f"The features are {width:,} wide, and the model's {own.columns:,}.")
            self.given: Backbone | None = own
        self.consulted = Embedder(consulted_views(self.settings), self.space, self.placement.device)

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
        own = self._labelled
        return own.after((), contents_of(self.lessons)) if self.settings.teacher else own

    @cached_property
    def _labelled(self) -> Lineage:
        before, task, parent = Lineage(), self.task, self.settings.start_from
        stored = self.start and self.start.learnt_from
        if self.settings.teacher:
            parent = RunFiles.model_at(self.settings.teacher)
            stored = SavedModel.read(parent).stored.get("learnt_from")
        if stored:
            before = Lineage.from_stored(stored)
        elif parent:
            before = earlier.lineage_of(parent)
        return before.after(*map(contents_of, (task.source, task.target_labelled, task.target)))

    @cached_property
    def lessons(self) -> Domain:
        """What a student learns from: each image once, but none that is kept for the audit."""
        task, unlabelled = self.task, self.task.target.relabelled([None] * len(self.task.target))
        parts = unlabelled, task.target_further, task.source, task.target_labelled
        found = {sample.content.hex(): sample for part in parts if part for sample in part.samples}
        apart = {
            *set_aside(contents_of(task.target), self._labelled),
            *contents_of(task.target_test),
        }
        return Domain("lessons", [found[image] for image in sorted(found.keys() - apart)])

    @cached_property
    def set_aside(self) -> torch.Tensor:
        """The rows of the `ordered` target that are kept for the audit."""
        contents = contents_of(self.ordered.target)
        kept = set(set_aside(contents, self._labelled))
        return torch.tensor([image in kept for image in contents]).nonzero().squeeze(1)

    @property
    def recalled(self) -> Model | None:
        """The model that stands in for the source, if there are no source images."""
        return None if self.task.source else self.start

    @property
    def lenders(self) -> list[Path]:
        """The models that this run comes from, which may hold its frozen weights."""
        places = filter(None, (self.settings.start_from, self.settings.follows))
        return [
            lender
            for saved in map(SavedModel.read, filter(Path.exists, map(RunFiles.model_at, places)))
            for lender in (saved.lenders if saved.borrows else [saved.path])
        ]

    def given_by_direction(self, like: Mapping[str, Any] | None = None) -> Backbone | None:
        """`given`, for a learner that ignores lengths. `like` is the spec of a begun run."""
        if self.has_images or self.start or not (source := self.ordered.source):
            return self.given
        if like:
            return Backbone.from_spec(like)
        source = source.subset(sample_rows(len(source), POOL).tolist())
        rows = torch.from_numpy(stacked(source.samples))
        return GivenFeatures(rows.shape[1], lift_for(rows, class_numbers(source, self.classes)))

    def preprocessing(self, backbone: Frozen) -> Preprocessing:
        return preprocessing_for(self.settings, backbone)

    def embedder(self, backbone: Frozen, begun_in: Embedding | None = None) -> Embedder:
        """A run goes on in the embedding that it began in, whatever the machine."""
        views = views_of(backbone, self.preprocessing(backbone))
        embedder = Embedder(views, self.space, self.placement.device)
        if self.has_images:
            domains = [domain for domain in (self.task.source, self.task.target) if domain]
            embedding = begun_in or embedder.choose(self.settings.embedding, domains)
            if embedding != "float32":
                log.info(
                    f"Features are computed in {embedding}; embedding=float32 is slower and exact."
                )
            backbone.embed_in(embedding)
            self.consulted.embed_in("float32" if embedding == "int8" else embedding)
            embedder.prepare(self.images, FASTER[self.settings.experiment_name == "best"])
            self.consulted.prepare(self.images)
        return embedder

    @property
    def images(self) -> list[Sample]:
        return [sample for domain in self.task.splits.values() for sample in domain.samples]

    def warn_of_copies(self, splits: Mapping[str, Split], first: Backbone | Dormant) -> None:
        """By the `first` member's cached features, which only a pretrained one makes telling."""
        if first.spec["pretrained"] and self.has_images:
            names = splits.keys() - (set() if self.task.source else {"source"})
            rows = {name: splits[name].features[:, : first.width] for name in names}
            warn_of_copies({name: splits[name].domain for name in names}, rows)


def content_order(domain: Domain) -> list[int]:
    """Rows by their images' hashes, since the order of class folders would betray target labels."""
    return sorted(range(len(domain)), key=lambda row: domain.samples[row].digest)
