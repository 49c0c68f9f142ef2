"""What every method shares: the backbone, the optimiser, seeding and logging."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.arguments import NonNegative, Positive, Probability, Whole, checked_arguments
from uda.callbacks.length import UNKNOWN_YET, give_a_length, length_of
from uda.callbacks.ordering import arrange_callbacks
from uda.callbacks.steps import ends_epoch, starts_step
from uda.data.batches.batch import LabelledBatch, SourceBatch, Stream, Views
from uda.data.batches.datamodule import PairedDataModule
from uda.data.batches.inputs import Features, Inputs
from uda.errors import Diverged, UdaError
from uda.evaluation.passes import Precision, whole_domain_pass
from uda.functional.distributed import gather_rows
from uda.functional.schedules import chosen_seed, derive_seed
from uda.methods.added_terms import AddedTerms, TermSettings
from uda.methods.optimizers import Decay, OptimizerName, Schedule, optimizer_factory, restart
from uda.methods.persistence import BackboneLike
from uda.methods.scoring import Scoring
from uda.networks import Outputs
from uda.networks.backbones.sync_batch_norm import special_norms
from uda.networks.heads import split_outputs
from uda.networks.running import evaluation_mode

BatchNorm = Literal["joint", "separate"]


class Method(Scoring):
    """A subclass sets `head`, and returns `self.objective(...)` from its `training_step`.

    `backbone` is a `Backbone`, or any module from images to features. A pretrained one learns at
    `backbone_lr_scale` times `lr`. What else a method may declare: `streams`, `refreshes_at` and
    `refresh`, `resting`, `learning_rate`, `prediction_columns` and `diagnose`. `lr_schedule`, if
    given, overrules `lr_decay`. `terms` are further losses, by name, which `objective` adds.
    """

    # The streams that `training_step` reads, and the views of each image.
    streams: Mapping[Stream, Views] = {"source": 1, "target": 1}
    # Whether it can learn the last class, `unknown`, of which the source has no image.
    finds_unknown = False
    # Whether it sees only the directions of the backbone's features, and not their lengths.
    compares_directions = False
    # Whether a step has one backward pass, and no pass in evaluation mode.
    suits_cuda_graphs = True

    def __init__(
        self,
        backbone: BackboneLike,
        num_classes: int,
        *,
        optimizer: OptimizerName = "sgd",
        lr: Positive = 0.01,
        momentum: Probability = 0.9,
        nesterov: bool = True,
        weight_decay: NonNegative = 1e-3,
        lr_decay: bool = True,
        lr_decay_rate: NonNegative = 0.001,
        lr_schedule: Decay | None = None,
        lr_warmup: Probability = 0.0,
        backbone_lr_scale: NonNegative = 0.1,
        batch_norm: BatchNorm = "joint",
        terms: TermSettings = None,
        seed: Whole | None = None,
    ) -> None:
        super().__init__(backbone)
        self.save_hyperparameters(ignore="backbone", logger=False)
        settings = {name: value for name, value in self.hparams.items() if name != "num_classes"}
        self.hparams.update(checked_arguments(type(self), settings, "method"))
        self.hparams["seed"] = seed = chosen_seed(seed)
        self.num_classes, self.seed, self.lr, self.lr_decay = num_classes, seed, lr, lr_decay
        self.backbone_lr_scale = backbone_lr_scale if self.backbone.pretrained else 1.0
        self._batch_norm = batch_norm
        self._optimizer = optimizer_factory(optimizer, momentum, nesterov, weight_decay)
        decay: Decay = lr_schedule or ("inverse" if lr_decay else "constant")
        self._lr_schedule = Schedule(decay, lr_decay_rate, lr_warmup)
        self._added_terms = AddedTerms(terms)
        self._unchecked: list[tuple[int, dict[str, Tensor]]] = []
        self._outputs: dict[str, Outputs] = {}
        self._total_steps = UNKNOWN_YET
        self._special_norms = special_norms(self.backbone)
        self._labelled: SourceBatch | None = None

    @property
    def title(self) -> str:
        """The name of this variant in tables."""
        return type(self).__name__

    @property
    def title_with_terms(self) -> str:
        """A user's subclass goes by its own name, unless it has a `title` of its own."""
        owner: Any = next(base for base in type(self).__mro__ if "title" in vars(base))
        is_borrowed = owner.__module__.startswith("uda.methods.") and not self.is_shipped()
        title = type(self).__name__ if is_borrowed else self.title
        return " + ".join([title, *self._added_terms.titles])

    @property
    def data(self) -> PairedDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def total_steps(self) -> int:
        return self._total_steps if self._total_steps < UNKNOWN_YET else length_of(self.trainer)

    @classmethod
    def check_fits(cls, settings: Mapping[str, Any], classes: int, batch_size: int) -> None:
        """Refuse settings that do not suit the data. Runs call this before any download."""

    def refreshes_at(self, step: int) -> bool:
        """Whether `refresh` comes before this step."""
        return False

    def refresh(self) -> None:
        """Work on whole domains between two steps. What it computes belongs in buffers."""

    def resting(self) -> list[nn.Module]:
        """The parts whose weights this step leaves as they are, though gradients pass through."""
        return []

    def prediction_columns(self, target: Outputs) -> dict[str, Tensor]:
        """Further columns [n] of predictions.csv, from the final outputs on the target."""
        return {}

    def diagnose(self, target: Outputs) -> dict[str, Any]:
        """Floats go to result.json's `diagnostics`, and the rest to diagnostics.pt."""
        return {}

    def setup(self, stage: str) -> None:
        if stage == "fit" and not hasattr(self.data, "splits"):
            raise UdaError(
                "A method trains on paired batches, and passes over whole domains, so it takes no "
                "DataLoader. Call trainer.fit(method, uda.data.PairedDataModule(source, target)), "
                "with domains from uda.data.read_domain(FOLDER) or Domain.from_dataset(DATASET)."
            )
        super().setup(stage)
        if stage == "fit":
            self.data.streams = {"target_labelled": 1, **self._added_terms.streams, **self.streams}
            self.check_fits(self.hparams, self.num_classes, self.data.batch_size)
            give_a_length(self.trainer)
            arrange_callbacks(self.trainer, self)

    def forward(self, images: Tensor) -> Tensor:
        """Normalised images [b, 3, h, w], or their backbone features → logits [b, K]."""
        return self.head(self._features(images)).logits

    def embed(self, *batches: Tensor) -> Tensor:
        """The backbone features of these batches, taken in one pass, with the rows of all ranks."""
        features = self._features(torch.cat(batches) if len(batches) > 1 else batches[0])
        if self.trainer.world_size > 1:
            shares = features.split(list(map(len, batches)))
            features = torch.cat([gather_rows(share) for share in shares])
        return features

    def outputs_of(self, *batches: Tensor) -> list[Outputs]:
        """Each batch through the backbone and the head, together or apart as `batch_norm` says."""
        if self._batch_norm == "separate":
            return [self._outputs_together([batch])[0] for batch in batches]
        return self._outputs_together(batches)

    def objective(
        self, terms: Mapping[str, tuple[float, Tensor]], **others: Tensor | float
    ) -> Tensor:
        """Σ weight·term. Logs each term, unweighted, as `loss/<name>`, and `others` as they are.

        It adds `method.terms`, and the cross-entropy of labelled target images unless the method
        reads those itself.
        """
        terms = self._added_terms.join(terms, self.outputs_of)
        if self._labelled:
            images, labels = self._labelled
            # A few images would skew batch norm's statistics. Cached features skip the backbone.
            with evaluation_mode(self.head if images.ndim == 2 else self):
                logits = self.head(self.embed(images)).logits
            terms = {**terms, "target_labelled": (1, F.cross_entropy(logits, labels))}
        total = torch.stack([term if w == 1 else w * term for w, term in terms.values()]).sum()
        losses = {f"loss/{name}": term.detach() for name, (_, term) in terms.items()}
        step = self.global_step + 1
        # Reading a value makes a GPU wait, so terms are checked only when they are logged or saved.
        self._unchecked.append((step, losses))
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if step == 1 or step % every == 0 or ends_epoch(self, step):
            self._check_terms()
            lr = self.trainer.optimizers[0].param_groups[0]["lr"]
            values = {"loss/total": total.detach(), "lr": lr, **losses, **others}
            self.report({name: float(value) for name, value in values.items()}, step)
        return total

    def learning_rate(self) -> float:
        """The new layers' rate at this step, unless `configure_optimizers` returns a scheduler."""
        return self.lr * self._lr_schedule.factor(self.global_step, self.total_steps)

    def outputs_for(self, split: str) -> Outputs:
        """The model on a whole split, on the CPU. Callers between two steps share a pass."""
        if split not in self._outputs:
            precision = self.trainer.precision_plugin.forward_context
            self._outputs[split] = self.evaluate(self.data.splits[split].inputs, precision)
        return self._outputs[split]

    def forget_outputs(self) -> None:
        """The weights have changed, so the next `outputs_for` makes a new pass."""
        self._outputs.clear()

    def evaluate(self, inputs: Inputs, precision: Precision = nullcontext) -> Outputs:
        def compute(batch: Tensor) -> list[Tensor]:
            logits, layers = self.head(self._features(batch))
            return [logits, *layers]

        logits, *layers = whole_domain_pass(self, compute, inputs, self.device, precision)
        return Outputs(logits, tuple(layers))

    def backbone_features(self, inputs: Inputs) -> Tensor:
        """[n, width], on the CPU. Cached features are not copied."""
        if isinstance(inputs, Features):
            return inputs.features
        return whole_domain_pass(self, lambda rows: [self._features(rows)], inputs, self.device)[0]

    def report(self, values: Mapping[str, float], step: int) -> None:
        """Log at once. `self.log` would deliver a step's values after its checkpoint is written."""
        values = {"epoch": max(step - 1, 0) // self.data.steps_per_epoch, **values}
        self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in values.items()})
        for logger in self.loggers:
            logger.log_metrics(dict(values), step)

    def check_finite(self) -> None:
        self._check_terms()
        # A sum is finite only if all its parts are, and is much quicker to test.
        if (
            not torch.stack([p.sum() for p in self.parameters() if p.requires_grad])
            .isfinite()
            .all()
        ):
            raise Diverged(f"the weights after step {self.global_step}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [(name, p) for name, p in self.named_parameters() if p.requires_grad]
        backbone = [p for name, p in trained if name.startswith("backbone.")]
        new_layers = [p for name, p in trained if not name.startswith("backbone.")]
        groups = [{"params": new_layers, "lr_scale": 1.0}]
        if backbone:
            scale = self.backbone_lr_scale
            groups.append({"params": backbone, "lr_scale": scale, "lr": scale * self.lr})
        # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        fused = self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val
        optimizer = self._optimizer(groups, lr=self.lr, fused=fused)
        restart(optimizer)
        return optimizer

    def on_train_start(self) -> None:
        if special_norms(self.backbone) < self._special_norms:
            raise UdaError(
                "sync_batchnorm=True has removed the activations inside this backbone's batch "
                "norms. Pass plugins=[uda.networks.SynchronisedBackbone()] in its place."
            )
        self.check_optimizers()
        self._total_steps = length_of(self.trainer)
        self.forget_outputs()

    def on_train_end(self) -> None:
        self.forget_outputs()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        step, trainer = self.global_step, self.trainer
        if isinstance(batch, LabelledBatch) and "target_labelled" not in self.streams:
            self._labelled = batch.target_labelled
        self._added_terms.watch(batch)
        if not starts_step(trainer, batch_idx):
            return
        self.forget_outputs()
        if not trainer.lr_scheduler_configs:
            for group in (own for one in trainer.optimizers for own in one.param_groups):
                if "lr_scale" in group:
                    group["lr"] = group["lr_scale"] * self.learning_rate()
        seed = derive_seed(self.seed, "dropout", step, self.global_rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_before_backward(self, loss: Tensor) -> None:
        if self._added_terms.are_waiting:
            raise UdaError("method.terms needs a training_step that returns self.objective(...).")

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for part in self.resting():
            part.zero_grad()  # With no gradient, neither momentum nor decay moves a weight.

    def _outputs_together(self, batches: Sequence[Tensor]) -> list[Outputs]:
        sizes = [len(batch) * self.trainer.world_size for batch in batches]
        joint = self.head(self.embed(*batches))
        outputs = split_outputs(joint, sizes) if len(batches) > 1 else [joint]
        self._added_terms.note(batches, outputs)
        return outputs

    def _features(self, inputs: Tensor) -> Tensor:
        return inputs if inputs.ndim == 2 else self.backbone(inputs)

    def _check_terms(self) -> None:
        pending, self._unchecked = self._unchecked, []
        values = [value for _, losses in pending for value in losses.values()]
        if values and not torch.stack(values).isfinite().all():
            for step, losses in pending:
                if names := [name for name, value in losses.items() if not value.isfinite()]:
                    raise Diverged(f"{' and '.join(names)} at step {step}")
