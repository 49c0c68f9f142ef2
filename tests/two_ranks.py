"""One step of each method under a plain Trainer. Saves the gradients, on one process or two."""

import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import LambdaCallback
from tiny import Plain
from torchvision.transforms.v2 import ColorJitter

from uda.data import PairedDataModule, Preprocessing, read_domain
from uda.methods import (
    BSP,
    DAN,
    DANN,
    DRMEA,
    JAN,
    MCD,
    MDD,
    RSDA,
    RSDAMSTN,
    SHOT,
    FixMatch,
    MeanTeacher,
    SelfTraining,
    SourceOnly,
)
from uda.methods.cdan import CDAN
from uda.methods.mcc import MCC
from uda.methods.terms import TERMS
from uda.networks import Backbone


class Combined(CDAN):
    """Trains with every term, on augmented images."""

    def setup(self, stage):
        super().setup(stage)
        self.data.augment = ColorJitter(0.5, 0.5)


_RSDA = {"dropout": 0.0, "warmup": 0.0, "discriminator_width": 8}
METHODS = {
    SourceOnly: {},
    DANN: {"discriminator_width": 8},
    RSDA: _RSDA,
    RSDAMSTN: _RSDA,
    DRMEA: {"intra_start": 0.0, "widths": (16, 12), "alignment_weight": 2, "optimizer": "sgd"},
    CDAN: {"discriminator_width": 8},
    MCC: {},
    SelfTraining: {},
    DAN: {"batch_norm": "separate"},
    JAN: {},
    MCD: {"classifier_width": 8},
    MDD: {"classifier_width": 8},
    BSP: {"discriminator_width": 8},
    SHOT: {},
    FixMatch: {"threshold": 0.0},
    MeanTeacher: {"threshold": 0.0, "dropout": 0.0},
    Combined: {"discriminator_width": 8, "terms": dict.fromkeys(TERMS, 0.01)},
}


def observe(domains, cls):
    """Two steps, since the ramps are zero at the first."""
    torch.manual_seed(0)
    method, seen = cls(Backbone(Plain(), image_size=8), 3, **METHODS[cls]), {}
    method.backbone.register_forward_pre_hook(
        lambda module, inputs: (
            seen.update(rows=torch.tensor(len(inputs[0]))) if module.training else None
        )
    )

    def record(trainer, module, optimizer):
        weights = module.named_parameters()
        seen.update({name: w.grad.clone() for name, w in weights if w.grad is not None})

    pair = read_domain(domains / "source"), read_domain(domains / "target")
    devices = int(os.environ.get("WORLD_SIZE", 1))
    lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy="ddp" if devices > 1 else "auto",
        max_steps=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        callbacks=[LambdaCallback(on_before_optimizer_step=record)],
    ).fit(method, PairedDataModule(*pair, batch_size=8, preprocessing=Preprocessing(8, 10)))
    return seen | dict(method.named_buffers()) | {"logits": method.outputs_for("target").logits}


if __name__ == "__main__":
    results = {cls.__name__: observe(Path(sys.argv[1]), cls) for cls in METHODS}
    torch.save(results, f"rank{os.environ['RANK']}.pt")
