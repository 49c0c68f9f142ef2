"""A run's networks, built from its settings. All are fetched before any work begins."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from uda.data.batches.transforms import Preprocessing
from uda.features.dormant import Dormant
from uda.features.views import Frozen, View, member_views, views_of
from uda.functional.schedules import derive_seed
from uda.networks.backbones.backbone import Backbone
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
    saved = {name: member for name, member in settings.committee.items() if member.saved}
    specs = (like["origin"].get("members") or [like]) if like else [None] * len(saved)
    members = [create_member(settings, name, spec) for name, spec in zip(saved, specs, strict=True)]
    if len(members) == 1:
        return members[0]
    return Committee(members, [member.crop for member in saved.values()], settings.shared_size)


def saved_views(
    settings: Settings, backbone: Backbone | None = None
) -> tuple[list[View], Preprocessing]:
    """Those of the members that the model keeps, and the square that they share."""
    saved = {name: member for name, member in settings.committee.items() if member.saved}
    torch.manual_seed(derive_seed(settings.seed, "backbone"))
    members = backbone.members if backbone else [_frozen_member(settings, name) for name in saved]
    colours = members[0].spec["mean"], members[0].spec["std"]
    shared = Preprocessing.for_crop(settings.shared_size, settings.dataset.crop, *colours)
    if backbone:
        return views_of(backbone, shared), shared
    if len(members) == 1:
        return [View(members[0], shared)], shared
    return member_views(members, [member.crop for member in saved.values()], shared), shared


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


def _frozen_member(settings: Settings, name: str) -> Frozen:
    member = settings.committee[name]
    repository = {"huggingface": member.name, "timm": f"timm/{member.name}"}.get(member.library, "")
    is_downloaded = not member.weights and (settings.backbone.pretrained or not member.saved)
    create = partial(create_member, settings, name)
    if repository in PINNED and is_downloaded:
        return Dormant(repository, member.image_size or 0, create, settings.cache_space())
    return create()


def create_member(settings: Settings, name: str, like: Mapping[str, Any] | None = None) -> Backbone:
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
