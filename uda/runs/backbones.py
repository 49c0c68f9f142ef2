"""A run's networks, built from its settings. All are fetched before any work begins."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from uda.data.batches.transforms import Preprocessing
from uda.features.views import View
from uda.functional.schedules import derive_seed
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.dormant import Dormant, DormantCommittee, Frozen
from uda.networks.backbones.weights import PINNED
from uda.networks.committee import Committee
from uda.runs.config.settings import Settings


def own(module: nn.Module, settings: Settings) -> Backbone:
    if isinstance(module, Backbone):
        return module
    return Backbone(module, frozen=settings.backbone.frozen, image_size=settings.dataset.image_size)


def build_backbone(settings: Settings, like: Mapping[str, Any] | None = None) -> Backbone:
    """The members that the model keeps, as one. `like` is the spec with which the run began."""
    torch.manual_seed(derive_seed(settings.seed, "backbone"))
    crops = {name: member.crop for name, member in settings.committee.items() if member.saved}
    specs = (like["origin"].get("members") or [like]) if like else [None] * len(crops)
    members = [_member(settings, name, spec) for name, spec in zip(crops, specs, strict=True)]
    if len(members) == 1:
        return members[0]
    return Committee(members, list(crops.values()), settings.shared_size)


def frozen_backbone(settings: Settings) -> Frozen:
    """The same, of which a member is loaded only if an image has to pass through it."""
    torch.manual_seed(derive_seed(settings.seed, "backbone"))
    crops = {name: member.crop for name, member in settings.committee.items() if member.saved}
    members = [_frozen_member(settings, name) for name in crops]
    if len(members) == 1:
        return members[0]
    return DormantCommittee(members, list(crops.values()), settings.shared_size)


def preprocessing_for(settings: Settings, backbone: Frozen) -> Preprocessing:
    colours = backbone.spec["mean"], backbone.spec["std"]
    return Preprocessing.for_crop(settings.shared_size, settings.dataset.crop, *colours)


def consulted_views(settings: Settings) -> list[View]:
    """The members that only judge, each on a square of its own."""
    views = []
    for name, member in settings.committee.items():
        if not member.saved:
            torch.manual_seed(derive_seed(settings.seed, name))
            network = _frozen_member(settings, name)
            size, *colours = (network.spec[key] for key in ("image_size", "mean", "std"))
            views.append(View(network, Preprocessing.for_crop(size, member.crop, *colours)))
    return views


def _frozen_member(settings: Settings, name: str) -> Backbone | Dormant:
    member = settings.committee[name]
    repository = {"huggingface": member.name, "timm": f"timm/{member.name}"}.get(member.library, "")
    is_downloaded = not member.weights and (settings.backbone.pretrained or not member.saved)
    create = partial(_member, settings, name)
    if repository in PINNED and is_downloaded:
        return Dormant(repository, member.image_size or 0, create, settings.cache)
    return create()


def _member(settings: Settings, name: str, like: Mapping[str, Any] | None = None) -> Backbone:
    member, first = settings.committee[name], settings.backbone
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
