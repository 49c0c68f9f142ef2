"""Any number of unrelated backbones as one."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.choices import MemberCrop
from uda.networks.backbones.backbone import Backbone

LENGTH = 20.0  # About that of a transformer's features, which the heads' learning rates suit.


class Committee(Backbone):
    """Images [b, 3, s, s] → its members' features, at equal length, side by side.

    The images are normalised for the first member. Each member sees their centre or, shrunk to its
    own size, the whole of them, as its entry in `crops` says.
    """

    def __init__(
        self, members: Sequence[Backbone], crops: Sequence[MemberCrop], image_size: int
    ) -> None:
        spec = committee_spec([member.spec for member in members], crops, image_size)
        super().__init__(_SideBySide(members, crops), **spec)

    @property
    def members(self) -> list[Backbone]:
        return list(self.network.children())  # type: ignore[arg-type]

    def set_frozen(self, frozen: bool) -> None:
        for member in self.members:
            member.set_frozen(frozen)
        self.frozen = frozen


def committee_spec(
    members: Sequence[Mapping[str, Any]], crops: Sequence[MemberCrop], image_size: int
) -> dict[str, Any]:
    """The `Backbone.spec` of a committee, from its members'."""
    name = "+".join(member["origin"]["name"] for member in members)
    origin = {"library": "committee", "name": name, "members": list(members), "crops": list(crops)}
    shared = {key: members[0][key] for key in ("frozen", "pretrained", "mean", "std")}
    return shared | {"image_size": image_size, "origin": origin}


def fitted(images: Tensor, size: int, crop: MemberCrop) -> Tensor:
    """[b, 3, s, s] → [b, 3, size, size]."""
    if crop == "center":
        start = (images.shape[-1] - size) // 2
        return images[..., start : start + size, start : start + size]
    return images if images.shape[-1] == size else F.interpolate(images, size, mode="bicubic")


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    """Each member's features [b, dᵢ] → the committee's [b, Σdᵢ]. One alone stays as it is."""
    if len(parts) == 1:
        return parts[0]
    return LENGTH * torch.cat([F.normalize(part) for part in parts], dim=1)


class _SideBySide(nn.ModuleList):
    def __init__(self, members: Sequence[Backbone], crops: Sequence[MemberCrop]) -> None:
        super().__init__(members)
        self.crops = list(crops)

    def forward(self, images: Tensor) -> Tensor:
        members = cast(list[Backbone], list(self))
        return side_by_side(
            [
                member(fitted(_renormalised(images, members[0], member), member.image_size, crop))
                for member, crop in zip(members, self.crops, strict=True)
            ]
        )


def _renormalised(images: Tensor, before: Backbone, after: Backbone) -> Tensor:
    if (before.mean, before.std) == (after.mean, after.std):
        return images
    channels = zip(images.unbind(1), before.mean, before.std, after.mean, after.std, strict=True)
    return torch.stack([(x * s1 + m1 - m2) / s2 for x, m1, s1, m2, s2 in channels], dim=1)
