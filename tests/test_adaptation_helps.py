"""Each adapting method beats source only on a synthetic shift, and by its own loss terms.

An image is a point: one pixel for three dimensions, or a few for more.
"""

import functools
import math

import lightning
import pytest
import torch
from torch import nn

from uda.data import Domain, PairedDataModule, Preprocessing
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
    SelfTraining,
    SourceOnly,
)
from uda.methods.cdan import CDAN
from uda.methods.mcc import MCC
from uda.networks import Backbone

IMAGES, MARGIN = 256, 0.1
ADVERSARIAL = {"discriminator_width": 32, "ramp_horizon": 0.3}


def false_cue():
    """Both axes tell the class in the source. The stronger one is noise in the target.

    Means and variances are the same in both domains, which leaves batch norm nothing to mend.
    """
    labels = torch.arange(IMAGES) % 2
    side = 2.0 * labels - 1
    source, target = (
        torch.stack([side, 1.5 * cue, 0 * side], dim=1) + 0.2 * torch.randn(IMAGES, 3)
        for cue in (side, torch.randn(IMAGES))
    )
    return source, target, labels


def turned_clusters():
    """Four clusters on a circle. The target's are turned until they straddle the boundaries."""
    labels = torch.arange(IMAGES) % 4
    source, target = (
        2 * torch.stack([angle.cos(), angle.sin(), 0 * angle], dim=1) + 0.3 * torch.randn(IMAGES, 3)
        for angle in (labels * math.pi / 2, labels * math.pi / 2 + math.radians(38))
    )
    return source, target, labels


def moved_patterns():
    """Eight patterns of 4 × 4 pixels, each of which the target changes in a way of its own."""
    labels, patterns = torch.arange(IMAGES) % 8, torch.randn(8, 48)
    source, target = (
        own[labels] + 0.8 * torch.randn(IMAGES, 48)
        for own in (patterns, 0.45 * patterns + 0.7 * torch.randn(8, 48))
    )
    return source, target, labels


# Steps and optimiser. The adversarial game needs a quick backbone, and oscillates at momentum 0.9.
TRAINING = {
    false_cue: (120, {"lr": 0.05, "backbone_lr_scale": 5, "momentum": 0.7}),
    turned_clusters: (100, {}),
    moved_patterns: (300, {"lr": 0.03}),
}
CASES = {
    DANN: (false_cue, ADVERSARIAL),
    CDAN: (false_cue, ADVERSARIAL),
    RSDA: (turned_clusters, {"discriminator_width": 32}),
    RSDAMSTN: (turned_clusters, {"discriminator_width": 32}),
    DRMEA: (turned_clusters, {"widths": (64, 48), "alignment_weight": 20, "lr": 0.003}),
    MCC: (turned_clusters, {}),
    SelfTraining: (turned_clusters, {}),
    DAN: (false_cue, {}),
    JAN: (false_cue, {"ramp_horizon": 0.3}),
    BSP: (false_cue, {"discriminator_width": 64, "ramp_horizon": 0.5}),
    MDD: (moved_patterns, {"classifier_width": 128, "reversal": 0.3, "batch_norm": "separate"}),
    MCD: (turned_clusters, {"classifier_width": 32}),
    SHOT: (turned_clusters, {}),
    FixMatch: (moved_patterns, {"threshold": 0.8}),
}


def silence_all_but_the_source_term(method):
    """Target rows still pass through batch norm."""
    objective = method.objective
    method.objective = lambda terms, **others: objective(
        {name: (weight * (name == "source"), term) for name, (weight, term) in terms.items()},
        **others,
    )


@functools.cache
def target_accuracy(cls, shift, seed=0, silenced=False, **settings):
    torch.manual_seed(seed)
    *points, labels = shift()
    side = round((points[0].shape[1] / 3) ** 0.5)
    to_points = Preprocessing(side, side, mean=(0.5,) * 3, std=(1 / 16,) * 3)
    source, target = ((16 * p + 128).clamp(0, 255).byte().view(-1, 3, side, side) for p in points)
    data = PairedDataModule(
        Domain.from_dataset(list(zip(source, labels, strict=True))),
        Domain.from_dataset(target),
        batch_size=48,
        steps_per_epoch=25,
        preprocessing=to_points,
        crop="center",
        flip=False,
        seed=seed,
        cache_dir="cache",
    )
    steps, optimiser = TRAINING[shift]
    backbone = Backbone(nn.Sequential(nn.Flatten(), nn.Linear(3 * side**2, 16)), image_size=side)
    method = cls(backbone, len(data.classes), seed=seed, **optimiser, **settings)
    if silenced:
        silence_all_but_the_source_term(method)
    lightning.Trainer(
        accelerator="cpu",
        max_steps=steps,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(method, data)
    predictions = method.eval()(to_points(target.permute(0, 2, 3, 1))).argmax(dim=1)
    return (predictions == labels).float().mean().item()


@pytest.mark.parametrize("cls", CASES)
def test_a_method_beats_source_only_and_itself_without_its_adaptation_terms(cls):
    shift, settings = CASES[cls]
    adapted = target_accuracy(cls, shift, **settings)
    assert adapted > target_accuracy(SourceOnly, shift) + MARGIN
    assert adapted > target_accuracy(cls, shift, silenced=True, **settings) + MARGIN
