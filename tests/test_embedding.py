"""Features in lower precision, large targets, and predictions in parts."""

import os
import signal
from pathlib import Path

import colours
import pytest
import torch
from forked_ranks import fork_ranks
from support import adapt, arguments, command, read_csv, result, write_images

import uda
from uda.data import domain
from uda.evaluation import scores
from uda.features import embedder as embedding
from uda.inference import model as prediction
from uda.inference import partial_predictions as parts
from uda.networks.backbones import backbone as backbones
from uda.networks.backbones import engines
from uda.recipe import labelling
from uda.runs.training import learner

MIXER = {"backbone__name": "tiny.Mixer", "backbone__frozen": True}


def confidences(folder):
    return [float(row["confidence"]) for row in read_csv(Path(folder) / "predictions.csv")]


@pytest.mark.parametrize("name", ["bf16", "float16"])
def test_a_model_predicts_in_its_embedding_where_the_machine_has_it(domains, name, monkeypatch):
    exact, run = (adapt(domains, "source_only", embedding=e, **MIXER) for e in ("float32", name))
    assert (run.result["embedding"], exact.result["embedding"]) == (name, "float32")
    assert len(list(Path("cache/features").iterdir())) == 2
    own = confidences(run.folder)
    assert own != confidences(exact.folder) and run.result["target_accuracy"] == 1

    def predicted(**how):
        return [p.confidence for p in uda.load(run.folder, **how).predict(domains / "target")]

    monkeypatch.setattr(prediction, "native_embeddings", lambda device: [name])
    assert predicted() == pytest.approx(own, abs=1e-3 if name == "float16" else 1e-5)
    in_float32 = predicted(embedding="float32")
    assert in_float32 != predicted() and in_float32 == pytest.approx(own, abs=0.1)
    monkeypatch.setattr(prediction, "native_embeddings", lambda device: [])
    assert predicted() == in_float32


@pytest.mark.parametrize(
    ("engine", "reason"),
    [(lambda images: torch.ones(len(images), 96), "features stray"), (None, "not callable")],
)
def test_an_embedding_that_strays_or_fails_gives_way(domains, monkeypatch, caplog, engine, reason):
    monkeypatch.setattr(backbones, "build_engine", lambda *_: engine)
    assert adapt(domains, "source_only", embedding="bf16", **MIXER).result["embedding"] == "float32"
    assert reason in caplog.text and "so float32 is used" in caplog.text


def on_a_machine_with_bf16():
    embedding.MIN_WEIGHTS, engines.has_bf16 = 0, lambda: True
    engines.platform.machine = lambda: "x86_64"


def test_a_run_resumes_in_the_embedding_that_it_began_in(domains):
    args = *arguments(domains), "backbone.frozen=true", "backbone.pretrained=true", "run_dir=run"
    stop = {"TRIPWIRE": "SIGTERM loss/total 6", "expect": 143}
    command(*args, "backbone.name=tiny.Mixer", before=on_a_machine_with_bf16, **stop)
    command(*args, "backbone.name=tiny.Mixer")
    assert result("run")["embedding"] == "bf16"


@pytest.mark.parametrize(
    ("has_bf16", "asked", "taken"),
    [(False, "auto", "float32"), (False, "bf16", "bf16"), (True, "auto", "bf16")],
)
def test_the_embedding_suits_the_processor_unless_it_is_named(monkeypatch, has_bf16, asked, taken):
    colours.paint("source"), colours.paint("target", tint=20)
    monkeypatch.setattr(embedding, "MIN_WEIGHTS", 0)
    monkeypatch.setattr(engines, "has_bf16", lambda: has_bf16)
    monkeypatch.setattr(engines.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(backbones, "build_engine", lambda backbone, *_: backbone)
    assert colours.run(embedding=asked, backbone__pretrained=True).result["embedding"] == taken


def test_a_pair_decodes_each_image_once(monkeypatch):
    colours.paint("source"), colours.paint("target", tint=20)
    decoded, square = [], domain.Sample.square
    monkeypatch.setattr(domain.Sample, "square", lambda s, n: decoded.append(s) or square(s, n))
    colours.run(recipe="best")
    assert len(decoded) == 72


@pytest.mark.parametrize("method", [{}, colours.TRAINED | {"trainer.max_epochs": 2}])
def test_a_large_target_is_labelled_and_judged_through_a_sample(monkeypatch, method):
    colours.paint("source"), colours.paint("target", count=40, tint=30)
    monkeypatch.setattr(labelling, "MAX_TARGET_ROWS", 30)
    monkeypatch.setattr("uda.recipe.learning.POOL", 30)
    for name in ("MIN_ROWS", "MAX_ROWS"):
        monkeypatch.setattr(f"uda.callbacks.evaluation.{name}", 30)
    run = colours.run(**method)
    assert run.result["target_accuracy"] == 1 and len(read_csv(run.folder / "audit.csv")) == 120
    predicted = [p.confidence for p in uda.predict(run.folder, "target")]
    assert predicted == pytest.approx(confidences(run.folder), abs=1e-4)


def die_in_the_third_part():
    parts.PART_IMAGES, write = 8, parts.PartialPredictions._write

    def dying(self, file, *rest):
        if len(list(file.parent.glob("*.json"))) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return write(self, file, *rest)

    parts.PartialPredictions._write = dying


def small_parts():
    parts.PART_IMAGES = 8


def test_predict_goes_on_after_a_kill_and_notices_a_changed_image(own_domains):
    args = "predict", f"checkpoint={adapt(own_domains).folder}", f"images={own_domains / 'target'}"
    command(*args, before=die_in_the_third_part, expect=-9)
    write_images(own_domains / "target/ant", 1, colour=2, prefix="ant")
    assert "8 images were predicted earlier" in command(*args, before=small_parts).err
    command(*args, "output=whole.csv")
    assert read_csv("predictions.csv") == read_csv("whole.csv")
    assert read_csv("whole.csv")[0]["prediction"] == "cat" and not list(Path().glob(".*.parts"))


def test_two_processes_predict_as_one(domains):
    args = "predict", f"checkpoint={adapt(domains).folder}", f"images={domains / 'target'}"
    command(*args, "output=one.csv")
    outcome = command(*args, "output=two.csv", "trainer=ddp_cpu", before=fork_ranks)
    assert outcome.out.count("Wrote 21") == 1
    assert Path("one.csv").read_bytes() == Path("two.csv").read_bytes()


def test_two_processes_embed_each_image_once_to_train_and_to_predict(domains):
    def embedded():
        counts = [len(file.read_text()) for file in Path().glob("embedded-*")]
        for file in list(Path().glob("embedded-*")):
            file.unlink()
        return sum(counts)

    frozen = "backbone.name=tiny.Counting", "backbone.frozen=true", "trainer=ddp_cpu"
    command(*arguments(domains, "source_only"), *frozen, "run_dir=run")
    assert embedded() == 30 + 21
    command(
        "predict",
        "checkpoint=run",
        f"images={domains / 'target'}",
        "trainer=ddp_cpu",
        "trust=tiny.Counting",
        "cache_dir=empty",
    )
    assert embedded() == 21


def test_very_many_classes_are_clustered_in_a_sample_and_a_short_run_on_them_is_warned_of(
    domains, monkeypatch, caplog
):
    monkeypatch.setattr(scores, "MAX_CLUSTERS", 5)
    logits = torch.eye(20).repeat(10, 1)
    assert scores.cluster_ami(logits, logits) == pytest.approx(1)
    assert scores.cluster_ami(logits, torch.randn(200, 20)) < 0.2
    monkeypatch.setattr(learner, "MANY_CLASSES", 2)
    adapt(domains, "source_only")
    assert "each of the 3 classes only about 32 times" in caplog.text


def test_an_int8_export_is_smaller_and_reports_its_agreement(domains):
    args = "export", f"checkpoint={adapt(domains, 'source_only', **MIXER).folder}"
    command(*args)
    out = command(*args, "output=small.onnx", "int8=true", f"images={domains / 'target'}").out
    assert "agrees with the full model on 100.0% of 21 images" in out
    assert Path("small.onnx").stat().st_size < 0.8 * Path("model.onnx").stat().st_size
