"""What each network of a committee is shown of an image."""

from typing import NamedTuple

import torch
from torch import Tensor

from uda.data.batches.transforms import Preprocessing
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.dormant import Dormant, Frozen
from uda.networks.committee import fitted
from uda.networks.running import evaluation_mode


class View(NamedTuple):
    """Caches and predictions share it, so that they round alike."""

    network: Backbone | Dormant
    preprocessing: Preprocessing
    shrink_to: int | None = None

    @torch.no_grad()
    def features(self, squares: Tensor) -> Tensor:
        """uint8 [b, resize, resize, 3] → [b, width], on the device of `squares`."""
        images, backbone = self.preprocessing(squares), self.network.in_memory().to(squares.device)
        with evaluation_mode(backbone):
            return backbone.infer(fitted(images, self.shrink_to or images.shape[-1], "whole"))


def views_of(backbone: Frozen, shared: Preprocessing) -> list[View]:
    """`shared` gives the square from which each member takes its own."""
    if len(members := backbone.members) == 1:
        return [View(members[0], shared)]
    views = []
    for member, crop in zip(members, backbone.spec["origin"]["crops"], strict=True):
        size, mean, std = (member.spec[key] for key in ("image_size", "mean", "std"))
        taken = size if crop == "center" else shared.size
        own = Preprocessing(taken, shared.resize, tuple(mean), tuple(std))
        views.append(View(member, own, size if size != taken else None))
    return views
