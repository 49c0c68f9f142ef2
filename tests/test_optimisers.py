"""Optimisers, schedules, augmentation and the moving average, under a plain Trainer."""

import random

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from support import CLASSES, adapt, state
from test_methods import build, fit
from torch import nn
from torchvision.transforms import v2

from uda import UdaError
from uda.data import PairedDataModule, Preprocessing, read_domain
from uda.data.batches.augmentation import augmented
from uda.methods import DRMEA, RSDA, SHOT, MeanTeacher, SourceOnly
from uda.networks import MovingAverage

STAGES = {"schedule": "staged", "first_phase_steps": 4, "stages": 1, "stage_steps": 4}
COSINE = [1, 0.853553, 0.5, 0.146447]


@pytest.mark.parametrize(
    ("cls", "settings", "factors"),
    [
        (SourceOnly, {"lr_schedule": "cosine", "lr_warmup": 0.5}, [0.25, 0.5, 0.75, 1, *COSINE]),
        (SourceOnly, {"lr_schedule": "constant", "lr_warmup": 0.25}, [0.5, 1, 1, 1, 1, 1, 1, 1]),
        (DRMEA, {"lr_schedule": "inverse", "lr_decay_rate": 1}, np.arange(1, 9) ** -0.75),
        (SHOT, {"lr_schedule": "cosine"}, [*COSINE, *COSINE]),
        (RSDA, {"lr_schedule": "cosine", "discriminator_width": 8, **STAGES}, [*COSINE, *COSINE]),
    ],
)
def test_the_learning_rate_at_each_step(domains, cls, settings, factors):
    rates = []
    noting = LambdaCallback(
        on_before_optimizer_step=lambda *given: rates.append(given[2].param_groups[0]["lr"])
    )
    fit(build(cls, lr=0.001, **settings), domains, epochs=2, callbacks=[noting])
    assert rates == pytest.approx([0.001 * factor for factor in factors], rel=1e-5)


def test_adamw_decays_weights_apart_from_the_gradient(domains):
    def after_a_step(decay):
        method = build(SourceOnly, optimizer="adamw", lr=0.1, weight_decay=decay)
        fit(method, domains, max_steps=1)
        return method.head.classifier.weight

    before = build(SourceOnly).head.classifier.weight
    torch.testing.assert_close(after_a_step(0) - after_a_step(2), 0.2 * before)


def shift(image):
    """Draws from all three of the usual generators."""
    return image // 2 + random.randrange(40) + np.random.randint(40) + torch.randint(40, ())


def served(domains, **options):
    pair = (read_domain(domains / name).subset([0]) for name in ("source", "target"))
    fixed = {
        "preprocessing": Preprocessing(8, 8),
        "crop": "whole",
        "flip": False,
        "classes": CLASSES,
    }
    data = PairedDataModule(*pair, batch_size=4, steps_per_epoch=3, **fixed, **options)
    batches = map(data.on_after_batch_transfer, data.train_dataloader())
    return torch.cat([stream.images for batch in batches for stream in batch]), data


def test_an_augmentation_is_fresh_for_each_row_and_step_whatever_the_workers(domains):
    def noisy(image):
        return shift(image) + torch.randint(4, image.shape, dtype=torch.uint8)

    before = torch.get_rng_state()
    augmented(torch.zeros(1, 4, 4, 3).byte(), noisy, [1])
    assert torch.get_rng_state().equal(before)
    (images, data), (plain, without) = served(domains, augment=noisy), served(domains)
    assert (len(images.unique(dim=0)), len(plain.unique(dim=0))) == (24, 2)
    assert images.equal(served(domains, augment=noisy, num_workers=1)[0])
    assert not images.equal(served(domains, augment=noisy, seed=1)[0])
    assert data.splits["target"].inputs.read([0]).equal(without.splits["target"].inputs.read([0]))


@pytest.mark.parametrize(
    "transform",
    [v2.ToDtype(torch.float32, scale=True), v2.Resize(3), v2.Grayscale(), v2.ToPILImage()],
)
def test_an_augmentation_may_change_the_type_size_or_channels(transform):
    squares = torch.full((2, 6, 6, 3), 77, dtype=torch.uint8)
    assert (augmented(squares, transform, [0, 1]).int() - 77).abs().max() <= 1


def test_mistakes_in_an_augmentation_are_named(domains):
    normalising = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.2])])
    with pytest.raises(UdaError, match="dataset.augment failed.*leave normalising to uda"):
        served(domains, augment=normalising)
    with pytest.raises(UdaError, match="backbone.cache_features=false"):
        served(domains, augment=shift, features=list)
    with pytest.raises(UdaError, match="dataset.augment needs a _target_"):
        adapt(domains, dataset__augment={"magnitude": 3})
    with pytest.raises(UdaError, match="Cannot build dataset.augment.*strength"):
        adapt(
            domains,
            dataset__augment={"_target_": "torchvision.transforms.v2.RandAugment", "strength": 3},
        )


def test_a_moving_average_starts_as_a_plain_mean_and_copies_only_what_learns():
    student = nn.Linear(1, 1)
    student.bias.requires_grad_(False).zero_()
    teacher, seen = MovingAverage(student, decay=0.5), []
    for step, weight in enumerate([2.0, 4.0, 9.0], 1):
        student.weight.data.fill_(weight)
        teacher.update(step)
        seen.append(float(teacher(torch.ones(1))))
    assert seen == [2, 3, 6] and float(student.weight.detach()) == 9
    assert list(teacher.state_dict()) == ["weight"] and not list(teacher.parameters())


def test_the_mean_teachers_model_is_the_teacher(domains):
    weights = []
    noting = LambdaCallback(
        on_train_batch_end=lambda _, m, *rest: weights.append(m.head.classifier.weight.clone())
    )
    fit(method := build(MeanTeacher), domains, epochs=1, callbacks=[noting])
    torch.testing.assert_close(method.head.classifier.weight, torch.stack(weights).mean(dim=0))


def test_a_mean_teachers_model_holds_one_network_and_loads_as_its_class(domains):
    run = adapt(domains, "mean_teacher", trainer__max_steps=2)
    saved, resumable = state(run.folder), state(run.folder, "last")
    assert "teacher_head.classifier/weight" in resumable.keys() - saved.keys()
    loaded = MeanTeacher.load_from_checkpoint(run.checkpoint)
    assert loaded.head.classifier.weight.equal(resumable["teacher_head.classifier/weight"])
