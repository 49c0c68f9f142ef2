"""A run's networks, built from its settings. All are fetched before any work begins."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from uda.data.batches.transforms import Preprocessing
from uda.features.views import View
from uda.functional.schedules import derive_seed
from uda.networks.backbones.backbone import Backbone
from uda.networks.committee import Committee
from uda.runs.config.committee import shared_size, sized_committee
from uda.runs.config.settings import Settings


def build_backbone(
    settings: Settings, own: nn.Module | None = None, like: Mapping[str, Any] | None = None
) -> Backbone:
    """The members that the model keeps, as one. `like` is the spec with which the run began."""
    torch.manual_seed(derive_seed(settings.seed, "backbone"))
    if isinstance(own, Backbone):
        return own
    if own is not None:
        return Backbone(
            own, frozen=settings.backbone.frozen, image_size=settings.dataset.image_size
        )
    saved = {name: member for name, member in settings.committee.items() if member.saved}
    specs = (like["origin"].get("members") or [like]) if like else [None] * len(saved)
    members = [create_member(settings, name, spec) for name, spec in zip(saved, specs, strict=True)]
    if len(members) == 1:
        return members[0]
    return Committee(members, [member.crop for member in saved.values()], shared_size(settings))


def consulted_views(settings: Settings) -> list[View]:
    """The members that only judge, each on a square of its own."""
    views = []
    for name, member in settings.committee.items():
        if not member.saved:
            torch.manual_seed(derive_seed(settings.seed, name))
            network = create_member(settings, name)
            how = network.image_size, member.crop, network.mean, network.std
            views.append(View(network, Preprocessing.for_crop(*how)))
    return views


def create_member(settings: Settings, name: str, like: Mapping[str, Any] | None = None) -> Backbone:
    member, first = sized_committee(settings)[name], settings.backbone
    return Backbone.create(
        member.library,
        member.name,
        weights=member.weights,
        pretrained=first.pretrained or not member.saved,
        frozen=first.frozen or not member.saved,
        image_size=member.image_size or first.image_size,
        setting=name,
        like=like,
    )
