"""Smooth domain-adversarial training, on CDAN with MCC (Rangwani et al., ICML 2022)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda.arguments import NonNegative, Positive
from uda.data import PairedBatch
from uda.methods.added_terms import Weighted
from uda.methods.base import BackboneLike
from uda.methods.cdan import CDAN
from uda.methods.terms import mcc
from uda.networks import Outputs


class SDAT(CDAN):
    """L = L_task + L_adversarial at θ + ρ·g/‖g‖, where g = ∇L_task, L_task = L_source + L_confusion

    θ are the backbone's and the head's weights, so the discriminator is never moved.
    """

    title = "SDAT"
    suits_cuda_graphs = False

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        rho: NonNegative = 0.02,
        temperature: Positive = 2.0,
        entropy_conditioning: bool = False,
        **training: Any,
    ) -> None:
        super().__init__(
            backbone, num_classes, entropy_conditioning=entropy_conditioning, **training
        )
        self.rho, self.temperature = rho, temperature
        self._before_the_move: list[tuple[Tensor, Tensor]] = []

    def training_step(self, batch: PairedBatch) -> Tensor:
        images = batch.source.images, batch.target.images
        task = self.task_terms(batch, *self.outputs_of(*images))
        self.move_uphill(torch.stack([weight * term for weight, term in task.values()]).sum())
        source, target = self.outputs_of(*images)
        adversarial, logged = self.adversarial_loss(source, target)
        terms = {**self.task_terms(batch, source, target), "adversarial": (1, adversarial)}
        return self.objective(terms, **logged)

    def task_terms(self, batch: PairedBatch, source: Outputs, target: Outputs) -> Weighted:
        return {
            "source": (1, F.cross_entropy(source.logits, batch.source.labels)),
            "confusion": (1, mcc(target, temperature=self.temperature)),
        }

    def move_uphill(self, loss: Tensor) -> None:
        parts = self.backbone, self.head
        weights = [w for part in parts for w in part.parameters() if w.requires_grad]
        with torch.autocast(self.device.type, enabled=False):
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        slope = self.trainer.strategy.reduce(torch.cat([g.flatten() for g in gradients]))
        steps = (self.rho * F.normalize(slope.nan_to_num(0, 0, 0), dim=0)).split(
            [w.numel() for w in weights]
        )
        self._before_the_move = [(weight, weight.detach().clone()) for weight in weights]
        with torch.no_grad():
            for weight, step in zip(weights, steps, strict=True):
                weight.add_(step.view(weight.shape))
        torch.clear_autocast_cache()  # It holds copies of the weights as they were.

    @torch.no_grad()
    def on_after_backward(self) -> None:
        while self._before_the_move:
            weight, before = self._before_the_move.pop()
            weight.copy_(before)
