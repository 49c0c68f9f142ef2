"""One training step of each method, its loss and every gradient, against `references`."""

import itertools
import math
from typing import NamedTuple

import lightning
import pytest
import references
import torch
from references import FLAT, Spherical, Step, ramp
from tiny import Plain

from uda.data import Domain, PairedDataModule, Preprocessing
from uda.methods import (
    ATDOC,
    BSP,
    DAN,
    DANN,
    DRMEA,
    JAN,
    MCD,
    MDD,
    MIC,
    RSDA,
    RSDAMSTN,
    SDAT,
    SHOT,
    AaD,
    FixMatch,
    MeanTeacher,
    SelfTraining,
    SourceOnly,
)
from uda.methods.cdan import CDAN
from uda.methods.mcc import MCC
from uda.methods.terms import TERMS
from uda.networks import Backbone

CLASSES, BATCH, EPOCH, LENGTH = 4, 8, 4, 12
# The second step of the last epoch: every term is on, and the latest refresh is a step old.
CHECKED, REFRESHED = 9, 8
# A long horizon keeps the ramp far enough from 1 for its absence to show.
ADVERSARIAL = {"ramp_horizon": 6.0, "discriminator_width": 8}
RAMP = ramp(CHECKED / (6 * LENGTH))
RSDA_SETTINGS = ADVERSARIAL | {"entropy_weight": 0.7, "dropout": 0.0}
DEFAULT_SPHERE = Spherical((CLASSES - 1) / CLASSES * math.log((CLASSES - 1) * 0.999 / 0.001))


class Run(NamedTuple):
    """The steps up to the checked one, and what that one computed."""

    steps: list
    whole_target: torch.Tensor
    logged: dict
    loss: float
    gradients: dict
    left: dict


class Recorder(lightning.Callback):
    def __init__(self):
        self.steps = []

    def on_train_start(self, trainer, method):
        self.inherited = state_in_float64(method)

    def on_after_backward(self, trainer, method):
        self.weights = state_in_float64(method)
        self.gradients = {name: p.grad.double() for name, p in method.named_parameters()}

    def on_train_batch_end(self, trainer, method, outputs, batch, index):
        source, target = batch.source, batch.target
        seen = (target.images.double(), target.indices.tolist()) if target else (None, None)
        self.steps.append(
            Step(self.inherited, self.weights, source.images.double(), source.labels, *seen)
        )
        self.inherited, self.loss = state_in_float64(method), float(outputs["loss"])
        self.logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        trainer.should_stop = len(self.steps) > CHECKED


def state_in_float64(method):
    return {
        name: value.double() if value.is_floating_point() else value.clone()
        for name, value in method.state_dict().items()
    }


def train(cls, classes=CLASSES, **settings):
    """Train on noisy copies of one pattern per class, which are dimmer in the target."""
    torch.manual_seed(0)
    patterns, labels = torch.randint(128, (classes, 3, 8, 8)), torch.arange(68) % classes
    source, target = (
        (patterns[labels] // dimming + torch.randint(128, (len(labels), 3, 8, 8))).byte()
        for dimming in (1, 2)
    )
    data = PairedDataModule(
        Domain.from_dataset(list(zip(source, labels, strict=True))),
        Domain.from_dataset(target),
        batch_size=BATCH,
        steps_per_epoch=EPOCH,
        preprocessing=Preprocessing(8, 8, mean=(0.5,) * 3, std=(0.25,) * 3),
    )
    recorder = Recorder()
    lightning.Trainer(
        accelerator="cpu",
        max_steps=LENGTH,
        log_every_n_steps=1,
        callbacks=[recorder],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(cls(Backbone(Plain(), image_size=8), classes, **settings), data)
    for name in recorder.gradients:
        recorder.weights[name].requires_grad_()
    whole_target = (target.double() / 255 - 0.5) / 0.25
    last = recorder.logged, recorder.loss, recorder.gradients, recorder.inherited
    return Run(recorder.steps, whole_target, *last)


def assert_step_matches(run, terms, reversal=None):
    values = {f"loss/{name}": value.item() for name, (_, value) in terms.items()}
    total = sum(weight * value.item() for weight, value in terms.values())
    sizes = [max(1, abs(weight)) * abs(value.item()) for weight, value in terms.values()]
    assert min(sizes) > 0.01, "a term that is nearly zero goes unchecked"
    logged = {name: value for name, value in run.logged.items() if name.startswith("loss/")}
    assert logged == pytest.approx(values | {"loss/total": total}, rel=1e-4)
    assert run.loss == pytest.approx(total, rel=1e-4)

    parameters = {name: run.steps[-1].weights[name] for name in run.gradients}
    expected = references.gradients(terms, parameters, reversal)
    # A bias before batch norm has no gradient but rounding noise, on the scale of the others.
    noise = 1e-5 * max(gradient.norm() for gradient in expected.values())
    for name, gradient in expected.items():
        assert (run.gradients[name] - gradient).norm() < 1e-3 * gradient.norm() + noise, name


def test_source_only():
    run = train(SourceOnly)
    assert_step_matches(run, references.source_only(run.steps))


def test_dann():
    run = train(DANN, **ADVERSARIAL)
    assert_step_matches(run, references.dann(run.steps), reversal=RAMP)


@pytest.mark.parametrize("networks", [DEFAULT_SPHERE, FLAT], ids=["sphere", "no sphere"])
def test_rsda(networks):
    run = train(RSDA, sphere=networks is not FLAT, **RSDA_SETTINGS)
    terms = references.rsda(run.steps, networks, run.whole_target, REFRESHED, 0.7 * RAMP)
    assert_step_matches(run, terms, reversal=RAMP)


def test_rsda_in_a_stage():
    # A step stands for 1,000: the stage starts at the refresh, with horizons of 3 and 2 steps.
    lengths = {"first_phase_steps": 8000, "stages": 1, "stage_steps": 4000}
    run = train(RSDA, schedule="staged", radius=3.0, **lengths, **RSDA_SETTINGS)
    terms = references.rsda(run.steps, Spherical(3), run.whole_target, REFRESHED, 0.7 * ramp(1 / 2))
    assert_step_matches(run, terms, reversal=ramp(1 / 3))


def test_rsda_mstn():
    run = train(RSDAMSTN, **RSDA_SETTINGS)
    terms = references.rsda(run.steps, DEFAULT_SPHERE, run.whole_target, REFRESHED, 0.7 * RAMP)
    terms["centroid"] = RAMP, references.centroid_distance(run.steps, DEFAULT_SPHERE, share=0.3)
    assert_step_matches(run, terms, reversal=RAMP)


@pytest.mark.parametrize(
    ("top_k", "rank", "scale", "divisor"),
    [(1, None, {}, CLASSES), (2, 3, {"intra_scale": "printed"}, 1)],
)
def test_drmea(top_k, rank, scale, divisor):
    # Align is divided by the width squared, so narrow layers need a small weight.
    weights = {"structure_weight": 3.0, "alignment_weight": 2.0}
    run = train(DRMEA, widths=(16, 12), top_k=top_k, rank=rank, **scale, **weights)
    last_epoch = slice(REFRESHED - EPOCH, REFRESHED)
    terms = references.drmea(
        run.steps, last_epoch, top_k=top_k, rank=rank or BATCH - 1, intra_divisor=divisor, **weights
    )
    assert_step_matches(run, terms)


@pytest.mark.parametrize(
    ("classes", "entropy_conditioning"),
    [(16, True), (17, True), (CLASSES, False)],
    ids=["outer product", "randomised product", "no entropy weights"],
)
def test_cdan(classes, entropy_conditioning):
    run = train(CDAN, classes, entropy_conditioning=entropy_conditioning, **ADVERSARIAL)
    terms = references.cdan(run.steps, classes > 16, entropy_conditioning)
    assert_step_matches(run, terms, reversal=RAMP)


def test_mcc():
    run = train(MCC, confusion_weight=0.7)
    assert_step_matches(run, references.mcc(run.steps, temperature=2.5, confusion_weight=0.7))


def test_self_training():
    run = train(SelfTraining, target_weight=0.7)
    assert_step_matches(run, references.self_training(run.steps, target_weight=0.7))


def test_dann_with_each_domain_through_batch_norm_apart():
    run = train(DANN, batch_norm="separate", **ADVERSARIAL)
    assert_step_matches(run, references.dann_apart(run.steps), reversal=RAMP)


def test_bsp():
    run = train(BSP, spectral_weight=0.003, **ADVERSARIAL)
    assert_step_matches(run, references.bsp(run.steps, 0.003), reversal=RAMP)


def test_dan():
    run = train(DAN, mmd_weight=0.7)
    assert_step_matches(run, references.dan(run.steps, 0.7))


def test_jan():
    run = train(JAN, mmd_weight=0.7, ramp_horizon=6.0)
    assert_step_matches(run, references.dan(run.steps, 0.7 * RAMP, joint=True))


def test_mdd():
    run = train(MDD, margin=3.0, reversal=0.5, ramp_horizon=6.0, classifier_width=16)
    assert_step_matches(run, references.mdd(run.steps, 3), reversal=0.5 * RAMP)


def moved(step, part):
    """Whether a step's update changed the weights whose names start with `part`."""
    before, after = (
        [
            value
            for name, value in state.items()
            if name.startswith(part) and name.endswith("weight")
        ]
        for state in step
    )
    return not all(map(torch.equal, before, after))


def updates(run):
    return [(step.weights, later.inherited) for step, later in itertools.pairwise(run.steps)]


@pytest.mark.parametrize(
    ("generator_steps", "supervised", "sign"), [(1, 1, 0), (2, 1, -1), (4, 0, 1)]
)
def test_mcd_in_each_of_its_turns(generator_steps, supervised, sign):
    run = train(MCD, generator_steps=generator_steps, discrepancy_weight=0.7, classifier_width=16)
    assert_step_matches(run, references.mcd(run.steps, supervised, 0.7 * sign))
    parts = "backbone", "head.layers", "head.classifier"
    turns = [[True, True, True], [False, False, True], *[[True, True, False]] * generator_steps]
    assert [[moved(step, part) for part in parts] for step in updates(run)] == (turns * 3)[:CHECKED]


def test_shot_in_its_second_phase_which_leaves_the_classifier_as_it_is():
    run = train(SHOT)
    del run.logged["loss/source"]  # Left from the first phase.
    assert_step_matches(run, references.shot(run.steps, run.whole_target, REFRESHED))
    assert [moved(step, "head.classifier") for step in updates(run)] == [True] * 6 + [False] * 3
    assert all(moved(step, "head.layers") for step in updates(run))
    assert run.logged["lr"] == pytest.approx(0.01 * (1 + 10 * 3 / 6) ** -0.75)


def test_atdoc():
    run = train(ATDOC)
    assert_step_matches(run, references.atdoc(run.steps, (CHECKED + 1) / LENGTH))


def test_aad():
    run = train(AaD)
    del run.logged["loss/source"]
    assert_step_matches(run, references.aad(run.steps, run.whole_target, 6, 3 / 6))


class Unmasked(MIC):
    def masked(self, images):
        Unmasked.seen = super().masked(images)
        return Unmasked.seen


@pytest.mark.parametrize("cls", [SDAT, Unmasked])
def test_sdat_and_mic_take_their_gradient_uphill_and_step_from_where_they_were(cls):
    plain = {"momentum": 0.0, "weight_decay": 0.0, "lr_decay": False, "backbone_lr_scale": 1.0}
    run = train(cls, rho=0.3, **plain, **ADVERSARIAL)
    step = run.steps[-1]

    def task(weights):
        terms = references.mcc([step._replace(weights=weights)], 2.0, 1)
        if cls is SDAT:
            return terms
        loss = references.masked_consistency(run.steps, weights, cls.seen.double(), 0.9)
        return terms | {"consistency": (1, loss)}

    adversarial = references.cdan(run.steps, False, False)["adversarial"]
    assert_step_matches(run, task(step.weights) | {"adversarial": adversarial}, reversal=RAMP)
    start = {name: step.inherited[name].clone().requires_grad_() for name in run.gradients}
    slopes = references.gradients(task(step.inherited | start), start, None)
    length = sum(slope.square().sum() for slope in slopes.values()).sqrt()
    for name, slope in slopes.items():
        uphill, stepped = (
            start[name] + 0.3 * slope / length,
            start[name] - 0.01 * run.gradients[name],
        )
        torch.testing.assert_close(step.weights[name], uphill, atol=1e-4, rtol=0)
        torch.testing.assert_close(run.left[name], stepped, atol=1e-6, rtol=0)


def test_mic_blanks_whole_squares_at_its_ratio():
    torch.manual_seed(0)
    masked = MIC(Backbone(Plain(), image_size=8), 3, distort=False).masked(torch.ones(500, 3, 8, 8))
    squares = torch.nn.functional.avg_pool2d(masked, 2).mean(dim=1)
    assert squares.unique().tolist() == [0, 1] and squares.mean() == pytest.approx(0.3, abs=0.02)


def test_fixmatch():
    run = train(FixMatch, threshold=0.5, consistency_weight=0.7, batch_norm="separate")
    assert_step_matches(run, references.fixmatch(run.steps, 0.5, 0.7))


def test_mean_teacher():
    weights = {"consistency_weight": 7.0, "balance_weight": 0.3}
    run = train(MeanTeacher, teacher_decay=0.8, threshold=0.37, dropout=0.0, **weights)
    assert_step_matches(run, references.mean_teacher(run.steps, 0.8, 0.37, *weights.values()))


@pytest.mark.parametrize("name", TERMS)
def test_a_term_added_to_dann(name):
    weight = {"bsp": 0.003, "coral": 100.0}.get(name, 0.7)
    run = train(DANN, terms={name: weight}, **ADVERSARIAL)
    added = {name: (weight, references.added_terms(run.steps[-1])[name])}
    assert_step_matches(run, references.dann(run.steps) | added, reversal=RAMP)
