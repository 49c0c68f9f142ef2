"""CDAN and MCC, against values worked out by hand."""

import math

import pytest
import torch
from tiny import Net

from uda.methods.cdan import CDAN, certainty
from uda.methods.mcc import class_confusion
from uda.networks import Backbone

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
