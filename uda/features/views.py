"""What each network of a committee is shown of an image."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from uda.choices import Embedding, MemberCrop
from uda.data.batches.transforms import Preprocessing
from uda.networks.backbones.backbone import Backbone
from uda.networks.committee import fitted
from uda.networks.running import evaluation_mode


class Frozen(Protocol):
    """A backbone, which need not be in memory until an image has to pass through it."""

    width: int
    embedding: Embedding

    @property
    def spec(self) -> dict[str, Any]: ...

    @property
    def weight_count(self) -> int: ...

    def fingerprint(self) -> str: ...

    def embed_in(self, embedding: Embedding) -> None: ...

    def stored_weights(self) -> Mapping[str, Tensor]: ...

    def in_memory(self) -> Backbone: ...


class View(NamedTuple):
    """Caches and predictions share it, so that they round alike."""

    network: Frozen
    preprocessing: Preprocessing
    shrink_to: int | None = None

    @torch.no_grad()
    def features(self, squares: Tensor) -> Tensor:
        """uint8 [b, resize, resize, 3] → [b, width], on the device of `squares`."""
        images, backbone = self.preprocessing(squares), self.network.in_memory().to(squares.device)
        with evaluation_mode(backbone):
            return backbone.infer(fitted(images, self.shrink_to or images.shape[-1], "whole"))


def views_of(backbone: Backbone, shared: Preprocessing) -> list[View]:
    if len(backbone.members) == 1:
        return [View(backbone, shared)]
    return member_views(backbone.members, backbone.origin["crops"], shared)


def member_views(
    members: Sequence[Frozen], crops: Sequence[MemberCrop], shared: Preprocessing
) -> list[View]:
    """`shared` gives the square from which each member takes its own."""
    views = []
    for member, crop in zip(members, crops, strict=True):
        size, mean, std = (member.spec[key] for key in ("image_size", "mean", "std"))
        taken = size if crop == "center" else shared.size
        own = Preprocessing(taken, shared.resize, tuple(mean), tuple(std))
        views.append(View(member, own, size if size != taken else None))
    return views
