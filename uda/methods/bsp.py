"""Batch spectral penalisation on top of DANN (Chen et al., ICML 2019)."""

from typing import Any

import torch
from torch import Tensor

from uda.arguments import NonNegative
from uda.functional.precision import at_least_float32, with_float64
from uda.methods.base import BackboneLike
from uda.methods.dann import DANN
from uda.networks import Outputs


class BSP(DANN):
    """L = L_DANN + β·(σ₁(source features)² + σ₁(target features)²), with β `spectral_weight`."""

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        spectral_weight: NonNegative = 1e-4,
        **dann: Any,
    ) -> None:
        super().__init__(backbone, num_classes, **dann)
        self.spectral_weight = spectral_weight

    def further_terms(self, source: Outputs, target: Outputs) -> dict[str, tuple[float, Tensor]]:
        penalty = squared_spectral_norm(source.features) + squared_spectral_norm(target.features)
        return {"spectral": (self.spectral_weight, penalty)}


@at_least_float32
def squared_spectral_norm(rows: Tensor) -> Tensor:
    """σ₁², as the largest eigenvalue of the small Gram matrix: [b, d] → []."""
    # A diverged run is then reported by its loss, and not by a failure of the solver.
    gram = with_float64(rows @ rows.T).double().nan_to_num(0, 0, 0)
    return torch.linalg.eigvalsh(gram)[-1].to(rows.dtype).to(rows.device)
