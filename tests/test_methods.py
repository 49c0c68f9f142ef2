"""The methods under a plain Lightning Trainer, without Hydra or a run folder."""

import itertools
import shutil

import lightning
import pytest
import torch
from support import OFFICE31, VARIANTS, adapt, needs_office31, read_csv, state
from tiny import Net, Plain

from uda.data import PairedDataModule, Preprocessing, read_domain
from uda.data.benchmarks.papers import office31
from uda.functional import entropy
from uda.methods import DANN, DRMEA, RSDA, SourceOnly
from uda.methods.rsda_schedule import per_epoch, staged
from uda.networks import Backbone, plain_discriminator
from uda.networks.anchors import Anchors


def build(cls, network=Net, **arguments):
    torch.manual_seed(0)
    return cls(Backbone(network(), image_size=8), 3, **arguments)


def fit(method, domains, epochs=3, callbacks=(), **options):
    pair = read_domain(domains / "source"), read_domain(domains / "target")
    data = PairedDataModule(
        *pair, batch_size=6, steps_per_epoch=4, preprocessing=Preprocessing(8, 10)
    )
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=epochs, callbacks=list(callbacks), **quiet | options
    )
    trainer.fit(method, data)
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


def terms(logged):
    return {name.removeprefix("loss/") for name in logged if name.startswith("loss/")} - {"total"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_method_learns_an_easy_task(domains, variant):
    run = adapt(domains, variant, method__lr=0.01, dataset__steps_per_epoch=10)
    assert run.result["target_accuracy"] == 1


@pytest.mark.parametrize("switches", list(itertools.product([False, True], repeat=3)))
def test_rsda_has_the_terms_that_its_switches_name(domains, switches):
    sphere, robust, with_entropy = switches
    method = build(RSDA, sphere=sphere, robust=robust, entropy=with_entropy, discriminator_width=8)
    logged = fit(method, domains)
    expected = {"source": True, "adversarial": True, "robust": robust, "entropy": with_entropy}
    assert terms(logged) == {name for name, is_on in expected.items() if is_on}
    assert ("pseudo_labels_kept" in logged) == robust == bool(method.pseudo_labels.weights.any())
    norms = method.outputs_for("target").features.norm(dim=1)
    assert torch.allclose(norms, torch.tensor(5.0666), atol=1e-3) == sphere
    weights = {"source": 1, "adversarial": 1, "robust": 1, "entropy": logged["reversal_weight"]}
    total = sum(weights[name] * logged[f"loss/{name}"] for name in terms(logged))
    assert logged["loss/total"] == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "title", "weights"),
    [
        ({"top_k": 2, "rank": 3}, "DRMEA", {"inter": 10, "intra": 10, "align": 5000}),
        ({"alignment_weight": 0}, "DRMEA (No AL)", {"inter": 10, "intra": 10}),
        ({"structure_weight": 0}, "DRMEA (No DS)", {"align": 5000}),
    ],
)
def test_drmea_and_its_ablations(domains, arguments, title, weights):
    logged = fit(method := build(DRMEA, **arguments), domains, precision="bf16-mixed", epochs=1)
    assert (method.title, terms(logged)) == (title, {"source", *weights})
    total = logged["loss/source"] + sum(w * logged[f"loss/{name}"] for name, w in weights.items())
    assert logged["loss/total"] == pytest.approx(total, rel=1e-2)


def test_terms_and_refreshes_start_when_the_papers_say(domains):
    def steps(variant, name):
        rows = read_csv(adapt(domains, variant).folder / "metrics.csv")
        return [int(row["step"]) for row in rows if row[name] and float(row[name])]

    assert steps("rsda", "pseudo_labels_kept") == [5, 8, 12]
    assert steps("rsda", "loss/robust")[0] == 6
    assert steps("rsda_staged", "pseudo_labels_kept") == [8, 12]
    assert steps("rsda_staged", "loss/entropy")[0] == 9
    assert steps("drmea", "anchors_refreshed") == [0, 4, 8, 12]
    assert steps("drmea", "loss/intra")[0] == 6


def test_the_schedules_at_the_lengths_of_the_paper():
    refreshes = [step for step in range(9000) if staged(step, 9000, 4000, 5, 1000).refresh]
    assert refreshes == [4000, 5000, 6000, 7000, 8000]
    phase = staged(5300, 9000, 4000, 5, 1000)
    assert phase[:5] == pytest.approx((2, 300, 1000, 0.462117, 0.635149))
    assert staged(1000, 9000, 4000, 5, 1000).reversal == pytest.approx(0.462117)
    assert [s for s in range(700) if per_epoch(s, 1200, 100, 1 / 3, 1).refresh] == [400, 500, 600]


def test_a_stage_restarts_the_network_and_optimiser_but_keeps_the_pseudo_labels(domains):
    lengths = {"first_phase_steps": 8, "stages": 1, "stage_steps": 4, "stage_lr": 0.003}
    method, seen = build(RSDA, schedule="staged", discriminator_width=8, **lengths), {}

    def observe(trainer, module, optimizer):
        weights = torch.cat([parameter.flatten() for parameter in module.parameters()])
        rates = [group["lr"] for group in optimizer.param_groups]
        momenta = [state["momentum_buffer"] for state in optimizer.state.values()]
        seen[trainer.global_step] = weights, sum(map(torch.count_nonzero, momenta)), rates

    fit(
        method,
        domains,
        callbacks=[lightning.pytorch.callbacks.LambdaCallback(on_before_optimizer_step=observe)],
    )
    assert seen[8][0].equal(seen[0][0])
    assert not seen[7][0].equal(seen[0][0]) and seen[7][1]
    assert seen[8][1:] == (0, pytest.approx([0.003, 0.0003]))
    assert seen[7][2][0] == pytest.approx(0.01 * 1.007**-0.75)
    assert method.pseudo_labels.weights.any()


def test_entropy_reaches_the_features_but_not_the_classifier():
    head = build(RSDA).head
    entropy(head.logits_with_fixed_classifier(head(torch.randn(4, 72)).features)).sum().backward()
    assert head.classifier.weight.grad is None
    assert head.layers[0][0].weight.grad.any()


def test_the_gradient_into_the_features_is_reversed_and_scaled():
    discriminator, x = plain_discriminator(3, 4).eval(), torch.randn(5, 3, requires_grad=True)
    (plain,) = torch.autograd.grad(discriminator.layers(x).sum(), x)
    torch.testing.assert_close(torch.autograd.grad(discriminator(x, 0.25).sum(), x)[0], -plain / 4)


def test_anchors_are_the_means_of_the_last_epoch_and_an_unseen_class_keeps_its_own():
    anchors = Anchors(2, 1)
    for features, labels in (([1.0, 3.0, 8.0], [0, 0, 1]), ([5.0], [0])):
        anchors.observe(torch.tensor(features)[:, None], torch.tensor(labels))
        anchors.refresh()
    assert (anchors.mean.tolist(), anchors.class_means.tolist()) == ([5], [[5], [8]])


def test_source_only_never_trains_on_the_target(domains):
    one, other = (
        adapt(domains, "source_only"),
        adapt(domains, "source_only", domains / "target/ant"),
    )
    first, second = (torch.load(run.checkpoint)["state_dict"] for run in (one, other))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_frozen_backbone_does_not_move_when_given_images(domains):
    backbone = Backbone(Net(), frozen=True, image_size=8)
    before = backbone.fingerprint()
    fit(DANN(backbone, 3, discriminator_width=8), domains, epochs=1)
    assert backbone.fingerprint() == before
    assert Backbone(Plain(), image_size=8).width == 72


@needs_office31
@pytest.mark.parametrize(
    ("cls", "refreshed"),
    [(SourceOnly, None), (DANN, None), (RSDA, "pseudo_labels_kept"), (DRMEA, "anchors_refreshed")],
)
def test_a_pretrained_backbone_is_fine_tuned_on_real_images(cls, refreshed, tmp_path):
    task, kept = office31(OFFICE31, "A-W"), ("bike", "mug", "pen")
    pair = [
        domain.subset([row for row, label in enumerate(domain.labels) if label in kept][::4])
        for domain in (task.source, task.target)
    ]
    torch.manual_seed(0)
    backbone, losses = Backbone.create("timm", "resnet18.a1_in1k", image_size=64), []
    before = backbone.network.conv1.weight.clone()
    record = lightning.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda trainer, *_: losses.append(
            trainer.callback_metrics["loss/source"]
        )
    )
    data = PairedDataModule(
        *pair, batch_size=8, preprocessing=Preprocessing(64, 72), cache_dir=tmp_path
    )
    trainer = lightning.Trainer(
        max_steps=12,
        logger=False,
        enable_checkpointing=False,
        callbacks=[record],
        log_every_n_steps=1,
    )
    trainer.fit(cls(backbone, 3), data)
    assert sum(losses[-4:]) < sum(losses[:4])
    assert not backbone.network.conv1.weight.equal(before)
    assert refreshed is None or trainer.callback_metrics[refreshed] > 0


@pytest.mark.skipif(not shutil.which("c++"), reason="torch.compile needs a C++ compiler")
def test_a_compiled_backbone_learns_the_same_weights(domains, monkeypatch):
    compiled_calls, forward = [], Plain.forward

    def noting(self, images):
        compiled_calls.append((self.training, torch.compiler.is_compiling()))
        return forward(self, images)

    monkeypatch.setattr(Plain, "forward", noting)
    plain, compiled = (  # Compiled dropout would draw other masks.
        adapt(domains, backbone__name="tiny.Plain", trainer__compile=on, run_dir=f"run-{on}")
        for on in (False, True)
    )
    assert {training for training, compiled in compiled_calls if compiled} == {True}
    torch.testing.assert_close(state(compiled.folder), state(plain.folder), atol=1e-4, rtol=0)
