"""`method.terms`, under a plain Trainer."""

import pytest
import torch
import torch.nn.functional as F
from test_methods import build, fit, terms

from uda import UdaError, methods
from uda.methods import BSP, DAN, DANN, MCC, SHOT, SourceOnly

NARROW = {"discriminator_width": 8}
SETTINGS = dict.fromkeys(("BSP", "CDAN", "DANN", "RSDA", "RSDAMSTN"), NARROW)
SETTINGS["DRMEA"] = {"widths": (16, 12), "alignment_weight": 2}


def margin(source, labels, *, by=1.0):
    return F.multi_margin_loss(source.logits, labels, margin=by)


def unreduced(target):
    return target.logits


def count_passes(method, domains):
    passes = []
    method.backbone.register_forward_hook(lambda part, *_: passes.append(part.training))
    return fit(method, domains, epochs=1), sum(passes)


class Apart(methods.Method):
    """Uses `embed` and its head, where most methods use `outputs_of`."""

    def __init__(self, backbone, num_classes, **training):
        super().__init__(backbone, num_classes, **training)
        self.head = SourceOnly(backbone, num_classes).head

    def training_step(self, batch):
        logits = self.head(self.embed(batch.source.images, batch.target.images)).logits
        return self.objective({"source": (1, F.cross_entropy(logits[:6], batch.source.labels))})


SHIPPED = [
    getattr(methods, name)
    for name in methods.__all__
    if name not in ("Method", "SHOT", "AaD", "Distill")
]


@pytest.mark.parametrize("cls", SHIPPED)
def test_a_term_joins_any_method_and_costs_no_pass(domains, cls):
    settings = SETTINGS.get(cls.__name__, {})
    plain, added = build(cls, **settings), build(cls, terms={"coral": 9, "mcc": 1}, **settings)
    (without, passes), (logged, passes_with) = (count_passes(m, domains) for m in (plain, added))
    assert terms(logged) == terms(without) | {"coral", "mcc"} and passes_with == passes
    assert added.title_with_terms == f"{plain.title_with_terms} + CORAL + MCC"
    assert not added.head.layers[0][0].weight.equal(plain.head.layers[0][0].weight)


def test_a_step_that_goes_around_outputs_of_passes_both_domains_again_for_a_term(domains):
    plain, added = build(Apart), build(Apart, terms={"coral": 9})
    (_, passes), (logged, passes_with) = (count_passes(m, domains) for m in (plain, added))
    assert "coral" in terms(logged) and passes_with == 3 * passes


@pytest.mark.parametrize(
    ("whole", "part", "settings", "term"),
    [
        (MCC, SourceOnly, {}, {"mcc": 1}),
        (DAN, SourceOnly, {"batch_norm": "separate"}, {"mmd": 1}),
        (BSP, DANN, NARROW, {"bsp": 1e-4}),
    ],
)
def test_a_shipped_method_is_its_term_added_to_another(domains, whole, part, settings, term):
    first, second = build(whole, **settings), build(part, terms=term, **settings)
    for method in (first, second):
        fit(method, domains, epochs=1)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_domain_that_the_step_leaves_out_gets_a_pass_and_a_shared_name_counts_twice(domains):
    logged, passes = count_passes(build(SHOT, terms={"mmd": 0, "entropy": 2}), domains)
    assert passes == 2 * 4
    assert logged["loss/added_entropy"] == logged["loss/entropy"]
    own = logged["loss/entropy"] - logged["loss/diversity"] + 0.3 * logged["loss/pseudo_label"]
    assert logged["loss/total"] == pytest.approx(own + 2 * logged["loss/entropy"], abs=1e-5)


def test_a_users_function_gets_what_it_names_and_its_options(domains):
    own = {"mine": {"_target_": "test_terms.margin", "weight": 0.5, "by": 100.0}}
    logged = fit(method := build(SourceOnly, terms=own, lr=1e-9), domains, epochs=1)
    assert logged["loss/mine"] == pytest.approx(100 * 2 / 3, abs=1)
    assert logged["loss/total"] == pytest.approx(logged["loss/source"] + logged["loss/mine"] / 2)
    assert method.title_with_terms == "source only + mine" and "target" not in method.data.streams


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mmc": 1}, "method.terms.mmc is not one of entropy, mcc"),
        ({"mcc": -1}, "method.terms.mcc=-1: input should be greater"),
        ({"mcc": True}, "should be a number"),
        ({"mcc": {"temperature": 2}}, "method.terms.mcc.weight needs a value"),
        ({"mcc": {"weight": 1, "heat": 2}}, "Choose from temperature"),
        ({"total": {"weight": 1, "_target_": "test_terms.margin"}}, "not `total`"),
        ({"x": {"weight": 1, "_target_": "absent.loss"}}, "No module named 'absent'"),
        ({"x": {"weight": 1, "_target_": "test_terms.count_passes"}}, "must be a function of"),
        ({"x": {"weight": 1, "_target_": "test_terms.margin", "bye": 1}}, "argument 'bye'"),
        ({"x": {"weight": 1, "_target_": "test_terms.unreduced"}}, "a tensor of one number"),
    ],
)
def test_mistakes_are_named(domains, given, message):
    with pytest.raises(UdaError, match=message):
        fit(build(SourceOnly, terms=given), domains, epochs=1)


def test_terms_are_not_dropped_in_silence_by_a_step_that_sums_its_own(domains):
    class Own(SourceOnly):
        def training_step(self, batch):
            return F.cross_entropy(self(batch.source.images), batch.source.labels)

    with pytest.raises(UdaError, match="returns self.objective"):
        fit(build(Own, terms={"mcc": 1}), domains, epochs=1)


def test_building_a_method_imports_no_term():
    own = {"mine": {"_target_": "absent.loss", "weight": 1}}
    assert build(SourceOnly, terms=own).title_with_terms == "source only + mine"
