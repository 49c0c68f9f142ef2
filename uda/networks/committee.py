"""Two unrelated backbones as one."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.networks.backbones.backbone import Backbone

MEMBER_SHARE = 224 / 256
LENGTH = 20.0  # About that of a transformer's features, which the heads' learning rates suit.


class Pair(Backbone):
    """Whole images [b, 3, s, s] → both members' features, at equal length, side by side.

    The first member sees the centre, exactly as it would alone, so that it shares its cached
    features with runs on it alone. The second sees the whole image.
    """

    def __init__(self, first: Backbone, second: Backbone, image_size: int) -> None:
        origin = {
            "library": "pair",
            "name": f"{first.origin['name']}+{second.origin['name']}",
            "members": [first.spec, second.spec],
        }
        super().__init__(
            _SideBySide([first, second]),
            frozen=first.frozen,
            pretrained=first.pretrained,
            image_size=image_size,
            mean=first.mean,
            std=first.std,
            origin=origin,
        )

    @property
    def members(self) -> list[Backbone]:
        return list(self.network.children())  # type: ignore[arg-type]

    def set_frozen(self, frozen: bool) -> None:
        for member in self.members:
            member.set_frozen(frozen)
        self.frozen = frozen


def shrunk(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, size, mode="bicubic")


def side_by_side(parts: list[Tensor]) -> Tensor:
    return LENGTH * torch.cat([F.normalize(part) for part in parts], dim=1)


class _SideBySide(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        first, second = cast(list[Backbone], list(self))
        start, size = (images.shape[-1] - first.image_size) // 2, first.image_size
        centre = images[..., start : start + size, start : start + size]
        channels = zip(
            images.unbind(1), first.mean, first.std, second.mean, second.std, strict=True
        )
        whole = torch.stack([(x * s1 + m1 - m2) / s2 for x, m1, s1, m2, s2 in channels], dim=1)
        return side_by_side([first(centre), second(shrunk(whole, second.image_size))])
