"""A few target labels, unknown classes, no source images, and several sources."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from colours import KNOWN, RECIPES, misfiled, paint, predictions, run, settings, write_table
from pages import page_data
from support import ROOT, VARIANTS, adapt, command, read_csv, result
from test_deployment import assert_onnx_agrees
from test_format import write_format_1_domains

import uda
from uda.data.benchmarks import papers as benchmarks
from uda.functional.statistics import class_statistics
from uda.inference.export import export
from uda.recipe.memory import recall


@pytest.fixture(autouse=True)
def colours():
    paint("source")
    paint("target", tint=15)


def answers(*rows):
    return write_table("answers.csv", rows)


def classes_of(finished, prefix):
    found = predictions(finished.folder).items()
    return {label for name, (label, _) in found if name.startswith(prefix)}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_few_answers_rename_a_whole_cluster_and_are_carried_along(recipe):
    paint("target", ["yellow"], tint=15)
    first = run(recipe=recipe)
    rows = read_csv(first.folder / "review.csv")
    assert list(rows[0]) == ["path", "prediction", "label"] and not any(r["label"] for r in rows)
    assert "blue" not in classes_of(first, "yellow")
    yellow = [row["path"] for row in rows if "yellow" in Path(row["path"]).name][:4]
    filled = [(r["path"], r["prediction"], "Blue " * (r["path"] in yellow)) for r in rows]
    given = write_table("filled.csv", filled, rows[0])
    second = run(recipe=recipe, dataset__target_labelled=given)
    assert classes_of(second, "yellow") == {"blue"}
    carried = read_csv(second.folder / "review.csv")
    assert {r["path"]: r["label"] for r in carried if r["label"]} == dict.fromkeys(yellow, "blue")
    assert len({row["path"] for row in carried}) == len(carried) == 32, "a third is set aside"
    assert run(recipe=recipe, dataset__target_labelled=second.folder / "review.csv").skipped


def test_answered_images_count_in_no_accuracy_and_need_not_be_in_the_target():
    paint("elsewhere", ["green"], count=1, seed=5)
    given = answers(("target/red/red00.png", "red"), ("elsewhere/green/green00.png", "green"))
    details = torch.load(run(dataset__target_labelled=given).folder / "diagnostics.pt")
    assert details["confusion"].sum(dim=1).tolist() == [12, 12, 11]


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "rsda_staged"])
def test_every_method_trains_on_answers(domains, variant):
    given = answers((domains / "target/ant/ant00.png", "ant"))
    folder = adapt(domains, variant, dataset__target_labelled=given, trainer__max_steps=2).folder
    losses = [row["loss/target_labelled"] for row in read_csv(folder / "metrics.csv")]
    assert [float(loss) > 0 for loss in losses if loss] == [True, True]


@pytest.mark.parametrize(
    ("row", "unknown", "message"),
    [
        (("target/red/red01.png", "pink"), False, "line 3: pink is not a class. The nearest is"),
        (("target/red/red01.png", "grene"), True, "line 3: grene .* nearest is green"),
        (("target/red/gone.png", "red"), False, "line 3: .*gone.png is missing"),
        (("target/red/red00.png", "blue"), False, "line 3: .* blue here, and red at .*line 2"),
    ],
)
def test_a_faulty_answer_is_refused_by_its_line(row, unknown, message):
    given = answers(("target/red/red00.png", "red"), row)
    with pytest.raises(uda.UdaError, match=message):
        run(dataset__target_labelled=given, dataset__unknown=unknown)


@pytest.mark.parametrize("recipe", RECIPES)
def test_unknown_images_are_found_by_the_run_and_by_its_model(recipe):
    paint("target", ["white", "yellow"], tint=15)
    finished = run(recipe=recipe, dataset__unknown=True, report=True)
    assert finished.result["classes"] == [*KNOWN, "unknown"]
    assert (finished.result["h_score"], finished.result["unknown_share"]) == (1, 0.4)
    assert uda.evaluate(finished.checkpoint, "target")["h_score"] == 1
    assert len(page_data(finished.folder)["groups"]) > 1
    export(model := uda.load(finished.checkpoint), "model.onnx")
    again = list(model.predict("target/white", top_k=4))
    assert {p.prediction for p in again} == {"unknown"}
    assert_onnx_agrees("model.onnx", again)


@pytest.mark.parametrize("recipe", RECIPES)
def test_with_nothing_unknown_nothing_is_called_so(recipe):
    told = run(recipe=recipe, dataset__unknown=True).result
    assert (told["target_accuracy"], told["unknown_share"], told["h_score"]) == (1, 0, None)


def test_a_new_name_among_the_answers_becomes_a_class(caplog):
    paint("target", ["cyan", "yellow"], tint=15)
    names = {"yellow": "yellow", "cyan": "unknown"}
    given = answers(*((f"target/{c}/{c}0{n}.png", names[c]) for c in names for n in range(4)))
    finished = run(dataset__unknown=True, dataset__target_labelled=given)
    assert "New classes, from dataset.target_labelled: yellow" in caplog.text
    assert (classes_of(finished, "yellow"), classes_of(finished, "cyan")) == (
        {"yellow"},
        {"unknown"},
    )


def test_what_cannot_go_with_unknown_is_refused():
    with pytest.raises(uda.UdaError, match="method=dann cannot find unknown classes"):
        run(dataset__unknown=True, method="dann")
    Path("source/red").rename("source/Unknown")
    with pytest.raises(uda.UdaError, match="has a class named Unknown"):
        run(dataset__unknown=True)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_adapts_without_its_source_and_so_does_the_next(recipe):
    shutil.copy(run(recipe=recipe).checkpoint, "model.ckpt")
    shutil.rmtree("source")
    shutil.rmtree("cache")
    paint("new", tint=-25)
    command("adapt", "model.ckpt", "new", "run_dir=run", *settings(recipe))
    assert result("run")["target_accuracy"] == 1
    assert run("run", "target", recipe).result["target_accuracy"] == 1


def test_a_class_of_under_five_images_leaves_nothing_in_the_model():
    paint("source", ["yellow"], count=4)
    checkpoint = run().checkpoint
    for statistics in torch.load(checkpoint)["statistics"].values():
        assert statistics["counts"].tolist() == [12, 12, 12, 0]
        assert not statistics["means"][3].any()
    assert run(checkpoint, paint("new", [*KNOWN, "yellow"], tint=9)).result["target_accuracy"] == 1


def test_rows_drawn_from_the_statistics_have_the_mean_and_scatter_of_the_class():
    torch.manual_seed(0)
    labels, mixing = torch.arange(2).repeat(2000), torch.tensor([[1.0, 0.5], [0.0, 0.5]])
    features = torch.randn(4000, 2) @ mixing + 3 * labels.view(-1, 1)
    statistics = class_statistics(features, labels, 2)
    drawn = recall(statistics, torch.ones(2000).long(), seed=0)
    torch.testing.assert_close(drawn.mean(dim=0), torch.tensor([3.0, 3.0]), atol=0.1, rtol=0)
    torch.testing.assert_close(drawn.T.cov(), mixing.T @ mixing, atol=0.12, rtol=0)


def test_a_model_of_format_1_adapts_from_its_head_alone(tmp_path):
    write_format_1_domains(tmp_path / "old")
    checkpoint = ROOT / "tests/fixtures/format_1/checkpoints/model.ckpt"
    before = uda.evaluate(checkpoint, "old/target")["accuracy"]
    told = run(checkpoint, "old/target").result
    assert told["source_only"]["target_accuracy"] == before
    assert told["target_accuracy"] >= before - 1 / 12
    assert told["estimated_accuracy"] is None


def test_sources_with_their_own_shifts_and_classes():
    paint("dark", ["red", "green"], tint=-30)
    paint("light", ["green", "blue"], tint=30)
    Path("light/green").rename("light/Green")
    command("adapt", "dark", "light", "target", "run_dir=run", *settings())
    assert (result("run")["classes"], result("run")["target_accuracy"]) == (list(KNOWN), 1)
    assert run(["dark", "light"], run_dir="run").skipped


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("setting", ["answers", "unknown", "no source", "two sources", "all"])
def test_shuffling_the_scoring_labels_changes_nothing(recipe, setting):
    paint("mixed", [*KNOWN, "white"], noise=50, tint=15)
    shutil.copy("mixed/red/red00.png", "answered.png")
    labelled = {"dataset__target_labelled": answers(("answered.png", "red"))}
    options = {"answers": labelled, "unknown": {"dataset__unknown": True}}
    options["all"] = options["answers"] | options["unknown"]
    source = ["source", "target"] if setting == "two sources" else "source"
    if setting in ("no source", "all"):
        source = run(recipe=recipe).checkpoint
    first, second = (
        run(source, target, recipe, **options.get(setting, {}))
        for target in ("mixed", misfiled("mixed", "shuffled"))
    )
    assert first.result["target_accuracy"] > second.result["target_accuracy"]
    assert predictions(first.folder) == predictions(second.folder)
    for name in ("estimated_accuracy", "estimated_accuracy_range", "verdict_reasons"):
        assert first.result[name] == second.result[name]
    reviews = (
        [Path(row["path"]).name for row in read_csv(finished.folder / "review.csv")]
        for finished in (first, second)
    )
    assert next(reviews) == next(reviews)
    audits = (
        [Path(row["path"]).name for row in read_csv(finished.folder / "audit.csv")]
        for finished in (first, second)
    )
    assert next(audits) == next(audits)


@pytest.mark.parametrize(
    ("protocol", "source", "target", "shared"),
    [("open_set", 10, 21, 10), ("universal", 20, 21, 10), ("partial", 31, 10, 10)],
)
def test_the_protocols_of_office31(protocol, source, target, shared):
    for domain in ("amazon", "dslr", "webcam"):
        for name in (*benchmarks.SHARED, *(f"other{number:02d}" for number in range(21))):
            (folder := Path("office", domain, name)).mkdir(parents=True)
            shutil.copy("source/red/red00.png", folder)
    task = benchmarks.office31("office", "A-W", protocol)
    ours, theirs = set(task.source.labels), set(task.target.labels)
    assert (len(ours), len(theirs), len(ours & theirs)) == (source, target, shared)
    assert all(re.fullmatch("other(1.|20)", name) for name in theirs - ours)
    both = benchmarks.office31("office", "A-W", "two_sources")
    assert (both.name, len(both.source)) == ("A+D-W", 62)
