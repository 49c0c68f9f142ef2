"""Spherical space domain adaptation with a robust pseudo-label loss (Gu, Sun, Xu, CVPR 2020)."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from lightning import Callback
from torch import Tensor, nn

from uda.arguments import Count, NonNegative, Positive, Probability, Share
from uda.callbacks import MixtureRefresh
from uda.callbacks.steps import starts_step
from uda.data import PairedBatch
from uda.evaluation.diagnostics import error_rate
from uda.functional import domain_loss, entropy, radius_bound, robust_loss
from uda.methods.base import BackboneLike, BatchNorm, Method
from uda.methods.optimizers import restart
from uda.methods.rsda_schedule import Phase, per_epoch, staged
from uda.networks import Outputs, bottleneck_head, plain_discriminator
from uda.networks.discriminators import spherical_discriminator
from uda.networks.heads import spherical_head
from uda.networks.pseudo_labels import PseudoLabels


class RSDA(Method):
    """L = L_source + L_adversarial + L_robust + η·λ(p)·L_entropy

    `sphere`, `robust` and `entropy` are the paper's switches S, R and E; `entropy_weight` is η.
    `warmup` and `ramp_horizon`, shares of the run, belong to the `per_epoch` schedule; the
    arguments from `first_phase_steps` on belong to `staged`.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        sphere: bool = True,
        robust: bool = True,
        entropy: bool = True,
        entropy_weight: NonNegative = 1.0,
        radius: Positive | None = None,
        discriminator_width: Count = 1024,
        dropout: Probability = 0.5,
        pi_cap: Share = 0.5,
        schedule: Literal["per_epoch", "staged"] = "per_epoch",
        warmup: Share = 1 / 3,
        ramp_horizon: Positive = 1.0,
        first_phase_steps: Count = 4000,
        stages: Count = 5,
        stage_steps: Count = 1000,
        stage_lr: Positive | None = None,
        batch_norm: BatchNorm = "separate",
        **training: Any,
    ) -> None:
        super().__init__(backbone, num_classes, batch_norm=batch_norm, **training)
        self.sphere, self.robust, self.entropy = sphere, robust, entropy
        self.entropy_weight, self.schedule = entropy_weight, schedule
        self.warmup, self.ramp_horizon = warmup, ramp_horizon
        self.stage_lengths, self.stage_lr = (first_phase_steps, stages, stage_steps), stage_lr
        self.radius = radius or radius_bound(num_classes)
        if sphere:
            self.head = spherical_head(self.backbone.width, num_classes, self.radius)
            self.discriminator = spherical_discriminator(self.radius, dropout, discriminator_width)
        else:
            self.head = bottleneck_head(self.backbone.width, num_classes)
            self.discriminator = plain_discriminator(hidden=discriminator_width)
        self.pseudo_labels = PseudoLabels(num_classes, pi_cap)
        self._initial_state: dict[str, Tensor] = {}

    @property
    def title(self) -> str:
        switches = {"S": self.sphere, "R": self.robust, "E": self.entropy}
        name = "+".join(["DANN", *(letter for letter, on in switches.items() if on)])
        return f"{name} (RSDA)" if all(switches.values()) else name

    def training_step(self, batch: PairedBatch) -> Tensor:
        source, target = self.outputs_of(batch.source.images, batch.target.images)
        terms, logged = self.rsda_terms(batch, source, target)
        return self.objective(terms, **logged)

    def rsda_terms(
        self, batch: PairedBatch, source: Outputs, target: Outputs
    ) -> tuple[dict[str, tuple[float, Tensor]], dict[str, Any]]:
        """With the values that are logged beside them."""
        phase, labels = self.phase(self.global_step), batch.source.labels
        domains = self.discriminator(torch.cat([source.features, target.features]), phase.reversal)
        adversarial, accuracy = domain_loss(domains, len(labels))
        terms = {
            "source": (1.0, F.cross_entropy(source.logits, labels)),
            "adversarial": (1.0, adversarial),
        }
        if self.robust:  # All weights are zero until the first refresh.
            known, rows = self.pseudo_labels, batch.target.indices
            terms["robust"] = (
                1.0,
                robust_loss(target.logits, known.labels[rows], known.weights[rows]),
            )
        if self.entropy and phase.entropy:
            logits = self.head.logits_with_fixed_classifier(target.features)
            terms["entropy"] = self.entropy_weight * phase.ramp, entropy(logits).mean()
        return terms, {"domain_accuracy": accuracy, "reversal_weight": phase.reversal}

    def outputs_of(self, *batches: Tensor) -> list[Outputs]:
        has_batch_norm = any(isinstance(part, nn.BatchNorm1d) for part in self.head.modules())
        if batches[0].ndim == 2 and not has_batch_norm:  # One pass then gives the same, sooner.
            return self._outputs_together(batches)
        return super().outputs_of(*batches)

    def phase(self, step: int) -> Phase:
        if self.schedule == "staged":
            return staged(step, self.total_steps, *self.stage_lengths)
        epoch = self.data.steps_per_epoch
        return per_epoch(step, self.total_steps, epoch, self.warmup, self.ramp_horizon)

    def refreshes_at(self, step: int) -> bool:
        return self.phase(step).refresh

    def configure_callbacks(self) -> list[Callback]:
        return [MixtureRefresh()] if self.robust else []

    def prediction_columns(self, target: Outputs) -> dict[str, Tensor]:
        return {"trust": self.pseudo_labels.assess(target)[1]}

    def diagnose(self, target: Outputs) -> dict[str, Any]:
        known = self.pseudo_labels
        distances, _, mixture = known.assess(target)
        found: dict[str, Any] = {"distances": distances, "mixture": mixture._asdict()}
        if known.pi.any():
            found["pseudo_label_disagreement"] = error_rate(target.logits, known.labels)
        return found

    def learning_rate(self) -> float:
        phase = self.phase(self.global_step)
        lr = self.stage_lr if phase.stage and self.stage_lr else self.lr
        return lr * self._lr_schedule.factor(phase.step, phase.length)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.robust:
            self.pseudo_labels.make_room(len(self.data.splits["target"].labels))
        # A checkpoint is restored after this hook, so these are untrained weights on resume too.
        if stage == "fit" and self.schedule == "staged" and not self._initial_state:
            self._initial_state = {
                name: value.to("cpu", copy=True)
                for name, value in self.trained_state().items()
                if not name.startswith("pseudo_labels.")
            }

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Callbacks run first, so a stage's refresh has seen the model that is discarded here.
        phase = self.phase(self.global_step)
        if phase.stage and phase.step == 0 and starts_step(self.trainer, batch_idx):
            self.load_state_dict(self._initial_state, strict=False)
            restart(self.trainer.optimizers[0])
        super().on_train_batch_start(batch, batch_idx)
