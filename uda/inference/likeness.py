"""Whether new images are like those that a model adapted to."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.functional.statistics import Statistics

UNLIKE = 1.5


class Strangeness(nn.Module):
    """Features [b, Σdᵢ] → min_k ‖x − μ_k‖² / tr Σ [b], as a mean over the members' unit rows x.

    μ and Σ are the class means and the scatter about them that the model keeps, so images like its
    own have about 1.
    """

    def __init__(self, members: Sequence[Statistics]) -> None:
        super().__init__()
        self.widths, self.scatters = [own["means"].shape[1] for own in members], []
        for number, own in enumerate(members):
            means, count = own["means"][own["counts"] > 0], int(own["counts"].sum())
            scatter = float(own["spread"].square().sum()) + own["residual"] ** 2 * means.shape[1]
            scatter *= (count + len(means)) / (
                count - len(means)
            )  # The means were fitted to those.
            self.scatters.append(max(scatter, 1e-8))
            self.register_buffer(f"means_{number}", means, persistent=False)

    @classmethod
    def of(cls, statistics: Mapping[str, Statistics], members: int) -> "Strangeness | None":
        """None for a model that keeps none."""
        own = [statistics.get(f"member {number}") for number in range(members)]
        kept = [one for one in own if one and one["counts"].any()]
        return cls(kept) if len(kept) == members else None

    def forward(self, features: Tensor) -> Tensor:
        parts = zip(features.split(self.widths, dim=1), self.buffers(), self.scatters, strict=True)
        ratios = [
            (1 + means.square().sum(dim=1) - 2 * F.normalize(rows) @ means.T).amin(dim=1) / scatter
            for rows, means, scatter in parts
        ]
        return torch.stack(ratios).mean(dim=0)
