"""The rivals' losses, against values worked out by hand."""

import math

import pytest
import torch
from support import adapt, read_csv, state
from tiny import Net
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode

import uda
from uda.data.batches.transforms import distort
from uda.functional import class_confusion, multiple_kernel, squared_mmd, squared_spectral_norm
from uda.functional.losses import certainty
from uda.methods.cdan import CDAN
from uda.methods.mcd import discrepancy
from uda.methods.mdd import disagreement_loss
from uda.methods.shot import entropy_of_the_mean, nearest_centroids
from uda.networks import Backbone
from uda.runs.config.compose import compose

SURE, UNSURE = [50.0, -50.0], [0.0, 0.0]


def test_certainty_is_two_for_a_sure_row_to_one_and_a_half_for_a_coin_toss():
    assert certainty(torch.tensor([SURE, UNSURE])).tolist() == pytest.approx([8 / 7, 6 / 7])


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        ([SURE, SURE[::-1]], 0),
        ([UNSURE, UNSURE], 1 / 2),
        # C is proportional to [[2.375, 0.375], [0.375, 0.375]].
        ([SURE, UNSURE], (0.375 / 2.75 + 0.5) / 2),
        ([[math.log(3), 0]] * 2, (1 / 4 + 3 / 4) / 2),
    ],
)
def test_class_confusion(logits, expected):
    assert float(class_confusion(torch.tensor(logits))) == pytest.approx(expected, abs=1e-6)


def test_class_confusion_stays_finite_when_a_class_is_never_predicted():
    logits = torch.tensor([[200.0, 0, -200]] * 4, requires_grad=True)
    class_confusion(logits).backward()
    assert logits.grad.isfinite().all()


def test_cdan_conditions_on_the_outer_product():
    method = CDAN(Backbone(Net(), image_size=8), 2, discriminator_width=8)
    joint = method.condition(torch.tensor([[1.0, 2.0]]), torch.tensor([[0.25, 0.75]]))
    assert joint.tolist() == [[0.25, 0.5, 0.75, 1.5]]


def test_past_sixteen_classes_the_randomised_map_keeps_inner_products():
    torch.manual_seed(0)
    method = CDAN(Backbone(Net(), image_size=8), 17, discriminator_width=8)
    features, probabilities = torch.randn(200, 256), torch.randn(200, 17).mul(3).softmax(dim=1)
    joint = method.condition(features, probabilities)
    exact = features.square().sum(dim=1) * probabilities.square().sum(dim=1)
    assert joint.shape == (200, 1024)
    assert float((joint.square().sum(dim=1) / exact).mean()) == pytest.approx(1, abs=0.05)


def test_the_mmd_of_two_points_twice_over():
    # Half the pairs are at distance 0, so the others are at twice the mean.
    across = sum(math.exp(-2 / bandwidth) for bandwidth in (0.25, 0.5, 1, 2, 4))
    rows = torch.tensor([[0.0], [0.0], [3.0], [3.0]])
    assert float(squared_mmd(multiple_kernel(rows))) == pytest.approx(2 * (5 - across))


def test_the_mmd_of_one_distribution_is_zero_on_average_and_of_equal_rows_finite():
    torch.manual_seed(0)
    values = torch.stack([squared_mmd(multiple_kernel(torch.randn(16, 4))) for _ in range(500)])
    assert abs(values.mean()) < 3 * values.std() / 500**0.5 + 0.01
    rows = torch.ones(4, 3, requires_grad=True)
    squared_mmd(multiple_kernel(rows)).backward()
    assert rows.grad.isfinite().all()


def test_the_spectral_norm_has_a_gradient_even_where_singular_values_tie():
    assert float(squared_spectral_norm(torch.tensor([[3.0, 0, 0], [0, 2, 0]]))) == 9
    squared_spectral_norm(rows := torch.eye(3, requires_grad=True)).backward()
    assert float(rows.grad.norm()) == pytest.approx(2)


def test_disagreement_stays_finite_where_the_adversary_is_sure():
    losses = [disagreement_loss(torch.tensor([row]), torch.tensor([0])) for row in (UNSURE, SURE)]
    assert list(map(float, losses)) == pytest.approx([math.log(2), 100])


def test_discrepancy_and_diversity():
    assert float(discrepancy(torch.tensor([[SURE], [UNSURE]]))) == 0.5
    assert float(entropy_of_the_mean(torch.tensor([SURE, SURE[::-1]]))) == pytest.approx(
        math.log(2)
    )
    assert float(entropy_of_the_mean(torch.tensor([SURE, SURE]))) == pytest.approx(0)


def test_centroids_overrule_a_stray_prediction_and_never_fill_an_empty_class():
    features = torch.tensor([[1.0, 0], [1, 0.1], [1, 0.2], [0, 1], [0.1, 1]])
    probabilities = torch.tensor([[0.8, 0.1, 0.1]] * 2 + [[0.1, 0.8, 0.1]] * 3)
    assert nearest_centroids(features, probabilities).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("frozen", [False, True])
def test_shot_adapts_a_model_with_no_source_image(domains, frozen):
    settings = {"backbone__frozen": frozen, "dataset__steps_per_epoch": 10}
    first = adapt(domains, "source_only", **settings)
    settings = {"backbone.frozen": frozen, "trainer.max_steps": 8, "cache_dir": "cache"}
    settings |= {"dataset.batch_size": 6, "estimate": False}
    run = uda.adapt(first.checkpoint, domains / "target", method="shot", settings=settings)
    assert "loss/source" not in read_csv(run.folder / "metrics.csv")[0]
    before, after = state(first.folder), state(run.folder)
    assert after["head.classifier.weight"].equal(before["head.classifier.weight"])
    assert not after["head.layers.0.0.weight"].equal(before["head.layers.0.0.weight"])
    assert run.result["target_accuracy"] == 1


def test_fixmatch_shows_a_frozen_backbone_its_views(domains):
    run = adapt(domains, "fixmatch", backbone__frozen=True)
    assert run.result["frozen"] and float(
        read_csv(run.folder / "metrics.csv")[-1]["loss/consistency"]
    )
    with pytest.raises(uda.UdaError, match="backbone.cache_features=false"):
        adapt(domains, "fixmatch", backbone__frozen=True, backbone__cache_features=True)


def test_the_best_recipe_takes_another_method_and_keeps_its_rounds_for_self_training():
    own, other = (
        compose({"experiment": "best", "method": name}) for name in ("self_training", "shot")
    )
    assert own.method.rounds == 6 and "rounds" not in other.method


def test_a_strong_view_depends_on_its_seed_alone_and_disturbs_nothing():
    square = torch.randint(256, (16, 16, 3), dtype=torch.uint8)
    original, generator = square.clone(), torch.get_rng_state()
    views = [distort(square, seed) for seed in range(20)]
    assert square.equal(original) and torch.get_rng_state().equal(generator)
    assert views[3].equal(distort(square, 3))
    assert len({view.numpy().tobytes() for view in views}) >= 18


def test_bsp_hands_an_apple_gpu_no_float64():
    class Copies(TorchFunctionMode):
        """A copy to the GPU that also narrows reads float64 there."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            value = function(*args, **kwargs or {})
            if isinstance(value, torch.Tensor) and value.device.type == "mps":
                assert torch.float64 not in (value.dtype, getattr(args[0], "dtype", None))
            return value

    with FakeTensorMode(), Copies():
        penalty = squared_spectral_norm(torch.empty(4, 6, device="mps"))
    assert (penalty.device.type, penalty.dtype) == ("mps", torch.float32)
