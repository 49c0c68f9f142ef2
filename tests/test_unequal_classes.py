"""Rare classes, new classes, and samples of a large folder."""

from collections import Counter
from pathlib import Path

import colours
import numpy as np
import pytest
import torch
from recipe_unequal import rare_rows
from support import adapt, read_csv, write_images

import uda
from uda import UdaError
from uda.data import Domain, PairedDataModule, Preprocessing, Sample, Task, read_domain
from uda.data.labels.answers import spell
from uda.data.sampling import evenly, sampled
from uda.features import forecast, views
from uda.recipe.given import Given, Member
from uda.recipe.labelling import Labeller
from uda.recipe.learning import study


def test_a_source_of_950_and_50_keeps_its_rare_class():
    torch.manual_seed(0)
    centres, truth = 0.25 * torch.randn(2, 64), torch.arange(400) % 2
    labels = (torch.arange(1000) >= 950).long()
    source, target = (centres[own] + torch.randn(len(own), 64) + 1 for own in (labels, truth))
    predicted = study(Given([Member(target, source)], "ab", labels)).learn().predicted
    best = torch.cdist(target - 1, centres).argmin(dim=1)
    assert (predicted == truth).float().mean() > (best == truth).float().mean() - 0.08


def test_a_hundred_rows_among_fifty_thousand_are_found():
    found = rare_rows(None, 0)
    assert found["Found"] >= 90 and found["Precision"] >= 80


@pytest.mark.parametrize("name", ["white", "Unknown"])
def test_an_answer_adds_its_class_with_no_setting_and_no_search(name, monkeypatch):
    searches, rows = [], Labeller.unknown_rows
    monkeypatch.setattr(
        Labeller, "unknown_rows", lambda own, *a: searches.append(own.unknown) or rows(own, *a)
    )
    colours.paint("source"), colours.paint("target", ("red", "green", "blue", "white"), tint=15)
    whites = sorted(Path("target/white").iterdir())[:3]
    Path("answers.csv").write_text("path,label\n" + "".join(f"{one},{name}\n" for one in whites))
    answered = {"recipe": "best", "dataset__target_labelled": "answers.csv"}
    run = colours.run(**answered)
    assert run.result["classes"] == ["blue", "green", "red", name.lower()]
    update = uda.adapt(run.checkpoint, "target", settings=colours.SMALL)
    for folder in (run.folder, update.folder):
        for row in read_csv(folder / "predictions.csv"):
            assert row["prediction"] == Path(row["path"]).parent.name.replace("white", name.lower())
    assert searches and not any(searches)
    with pytest.raises(UdaError, match="is not a class"):
        colours.run(**answered, dataset__unknown=False)


@pytest.mark.parametrize("variant", ["rsda", "drmea", "self_training"])
def test_a_trained_method_gains_a_class_too_but_no_slip_is_one(domains, variant):
    def taught(name):
        Path("answers.csv").write_text(f"path,label\n{domains}/target/ant/ant00.png,{name}\n")
        return adapt(domains, variant, dataset__target_labelled="answers.csv", trainer__max_steps=5)

    assert taught("wasp").result["classes"] == ["ant", "bee", "cat", "wasp"]
    with pytest.raises(UdaError, match="The nearest is ant"):
        taught("ants")
    with pytest.raises(UdaError, match="no number"):
        spell("2", ["ant", "bee"], may_add=True)


def test_balance_draws_the_classes_equally_often(domains):
    source = read_domain(domains / "source").subset([*range(10), 10, 20, 21])
    options = {"batch_size": 6, "steps_per_epoch": 5, "preprocessing": Preprocessing(8, 8)}
    data = PairedDataModule(source, source, balance=True, **options)
    drawn = torch.cat([batch["source"].answers for batch in data.train_dataloader()])
    assert drawn.bincount().tolist() == [10, 10, 10]


@pytest.mark.parametrize("seed", range(5))
def test_an_even_sample_cuts_only_its_largest_classes(seed):
    rng = np.random.default_rng(seed)
    labels, limit = rng.geometric(0.3, 300).tolist(), int(rng.integers(20, 320))
    kept = Counter(labels[row] for row in evenly(labels, rng.permutation(300), limit))
    assert kept.total() == min(limit, 300)
    assert all(
        kept[k] == n or kept[k] >= max(kept.values()) - 1 for k, n in Counter(labels).items()
    )


def test_a_sample_reads_no_image_keeps_answers_and_follows_a_moved_folder():
    def drawn(root, seed=0, answered=()):
        source = Domain("s", [Sample(f"{root}/{n}.png", "ab"[n < 3]) for n in range(100)])
        answers = Domain("a", [Sample(f"{root}/{n}.png", "a") for n in answered])
        task = sampled(Task(source, source, target_labelled=answers or None), 10, seed)
        assert Counter(task.source.labels) == {"a": 7, "b": 3}
        return [int(Path(sample.path).stem) for sample in task.target.samples]

    first = drawn("/nowhere")
    assert len(first) == 10 and first == drawn("/moved/on", answered=first[:2]) != drawn("/x", 1)
    other = min(set(range(100)) - set(first))
    assert other in drawn("/nowhere", answered=[other])


def test_a_run_on_a_sample_leaves_the_rest_to_predict_which_embeds_each_image_once(monkeypatch):
    colours.paint("source"), write_images(Path("target"), 40)
    run = colours.run(recipe="best", dataset__sample=12, cache_dir="c")
    assert len(read_csv(run.folder / "predictions.csv")) == 12
    embedded, features = [], views.View.features
    monkeypatch.setattr(
        views.View, "features", lambda own, rows: embedded.append(len(rows)) or features(own, rows)
    )
    model = uda.load(run.checkpoint)
    first, again = (list(model.predict("target", cache_dir="c")) for _ in range(2))
    assert first == again and sum(embedded) == 28 * len(model.backbone.members)


@pytest.mark.parametrize(
    ("total", "said"), [(20, ""), (300, "5 min."), (7200, "2.0 hours. Sample.")]
)
def test_a_long_embedding_says_how_long_it_takes(total, said, monkeypatch, caplog):
    monkeypatch.setattr(
        forecast, "time", type("", (), {"monotonic": iter(range(0, 99, 2)).__next__})
    )
    with caplog.at_level("INFO"):
        list(forecast.Forecast(lambda _: np.zeros((9, 2)), total, "Sample.")([]))
    assert [line.partition("about ")[2] for line in caplog.messages] == [said] * bool(said)
