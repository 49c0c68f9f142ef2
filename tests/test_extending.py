"""Users' own methods, configs and Trainer arguments."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import TINY, adapt, arguments, assert_same_run, command, read_csv, result, state

import uda
from uda import UdaError
from uda.methods import SourceOnly

OWN_METHOD = """
import torch
from torch import nn
from uda.methods import Method
from uda.networks import Head

SHARPNESS = {sharpness}


class Gate(nn.Linear):
    def forward(self, x):
        gate = super().forward(x).view(x.shape[0], 4, 2).softmax(2)
        return gate.flatten(1) * torch.ones(8, device=x.device)


def loss(logits, labels):
    return nn.functional.cross_entropy(SHARPNESS * logits, labels)


class Own(Method):
    def __init__(self, backbone, num_classes, **training):
        super().__init__(backbone, num_classes, **training)
        self.pseudo_labels = "a name that RSDA uses too"
        layers = [Gate(self.backbone.width, 8), nn.BatchNorm1d(8)]
        self.head = Head(layers, nn.Linear(8, num_classes))

    def training_step(self, batch):  # {comment}
        logits = self.head(self.embed(batch.source.images)).logits
        return self.objective({{"source": (1, loss(logits, batch.source.labels))}})
"""


def fit(domains, method, **settings):
    settings = TINY | {key.replace("__", "."): value for key, value in settings.items()}
    pair = domains / "source", domains / "target"
    return uda.adapt(*pair, method=method, backbone="python", settings=settings)


def column(run, name):
    return [float(row[name]) for row in read_csv(run.folder / "metrics.csv") if row[name]]


def test_edited_code_is_another_run_and_the_model_needs_none_of_it(domains):
    def train(sharpness, comment):
        Path("own.py").write_text(OWN_METHOD.format(sharpness=sharpness, comment=comment))
        own = "method._target_=own.Own", "trainer.max_steps=4"
        return command(*arguments(domains, "source_only"), *own, before=import_from_here).out

    assert "finished earlier" not in train(1, "first")
    (run,) = Path("runs").iterdir()
    assert "finished earlier" in train(1, "another comment")
    assert "finished earlier" not in train(2.5, "first")
    Path("own.py").unlink()
    stored, again = read_csv(run / "predictions.csv"), list(uda.predict(run, domains / "target"))
    assert [p.prediction for p in again] == [row["prediction"] for row in stored]
    confidences = [float(row["confidence"]) for row in stored]
    assert [p.confidence for p in again] == pytest.approx(confidences, abs=1e-5)
    command("export", f"checkpoint={run}")


def import_from_here():
    sys.dont_write_bytecode = True
    sys.path.insert(0, ".")


def test_another_class_under_the_same_name_is_another_run(domains):
    adapt(domains, "source_only", run_dir="run", trainer__max_steps=1)
    other = {"method._target_": "uda.methods.MCC"}
    with pytest.raises(UdaError, match="is now uda.methods.mcc.MCC"):
        adapt(domains, "source_only", run_dir="run", trainer__max_steps=1, **other)


class Scheduled(SourceOnly):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        halving = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return [optimizer], [{"scheduler": halving, "interval": "step"}]


def test_a_scheduler_sets_the_learning_rate(domains):
    run = fit(domains, Scheduled, trainer__max_steps=3)
    assert column(run, "lr") == pytest.approx([0.01, 0.005, 0.0025])


class TwoViews(SourceOnly):
    streams = {"source": 1, "target": 2}

    def __init__(self, backbone, num_classes, **training):
        super().__init__(backbone, num_classes, **training)
        self.register_buffer("refreshes", torch.zeros(()))

    def training_step(self, batch):
        one, other = batch.target.images
        logits = self.head(self.embed(batch.source.images)).logits
        colours_agree = (one.mean((2, 3)).argmax(1) == other.mean((2, 3)).argmax(1)).all()
        terms = {"source": (1, F.cross_entropy(logits, batch.source.labels))}
        return self.objective(terms, apart=(one - other).abs().mean(), alike=colours_agree)

    def refreshes_at(self, step):
        return step % 3 == 0

    def refresh(self):
        self.refreshes += 1

    def prediction_columns(self, target):
        return {"number": target.logits.argmax(dim=1)}

    def diagnose(self, target):
        return {"refreshes": float(self.refreshes)}


def test_a_method_declares_its_views_refresh_columns_and_diagnostics(domains):
    run = fit(domains, TwoViews, trainer__max_steps=7, trainer__accumulate_grad_batches=2)
    assert min(column(run, "apart")) > 0.05
    assert column(run, "alike") == [1] * 7
    assert run.result["diagnostics"]["refreshes"] == 3
    rows = read_csv(run.folder / "predictions.csv")
    assert all(run.result["classes"][int(row["number"])] == row["prediction"] for row in rows)


def test_a_frozen_backbone_can_go_without_the_cache(domains):
    with pytest.raises(UdaError, match="backbone.cache_features=false"):
        fit(domains, TwoViews, backbone__frozen=True)
    run = fit(domains, TwoViews, backbone__frozen=True, backbone__cache_features=False)
    assert min(column(run, "apart")) > 0.05
    assert not any(name.startswith("backbone.") for name in state(run.folder, "last"))


def test_a_run_starts_from_the_model_of_another(domains):
    first = adapt(domains, "source_only")
    second = adapt(domains, "dann", start_from=first.folder, trainer__max_steps=1, method__lr=1e-9)
    for name in ("backbone.network.0.weight", "head.classifier.weight"):
        torch.testing.assert_close(state(second.folder)[name], state(first.folder)[name])


def test_trainer_arguments_pass_through_and_join_the_identity_if_they_matter(domains):
    args = *arguments(domains, "source_only"), "method.weight_decay=0", "trainer.precision=bf16"
    command(*args, "run_dir=run", "trainer.gradient_clip_val=1e-9")
    command(*args, "run_dir=still", "method.lr=1e-12")
    weights = (state(folder)["head.classifier.weight"] for folder in ("run", "still"))
    torch.testing.assert_close(*weights)
    watched = "trainer.gradient_clip_val=1e-9", "trainer.detect_anomaly=true"
    assert "finished earlier" in command(*args, "run_dir=run", *watched).out
    assert "gradient_clip_val was 1e-09" in command(*args, "run_dir=run", expect=1).err


def test_a_run_that_accumulates_gradients_resumes_exactly(domains):
    args = *arguments(domains, "drmea"), "trainer.accumulate_grad_batches=3"
    command(*args, "run_dir=whole")
    command(*args, "run_dir=broken", expect=143, TRIPWIRE="SIGTERM loss/total 6")
    command(*args, "run_dir=broken")
    assert_same_run("whole", "broken")
    assert result("whole")["steps"] == 16


def test_python_composes_an_experiment_of_the_users_inside_their_own_hydra_app(domains):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/short.yaml").write_text(
        "# @package _global_\ndefaults: [{override /method: mcc}]\nseed: 7\ntrainer: {max_steps: 2}"
    )
    app = f"""
        import hydra, uda
        from hydra.core.config_store import ConfigStore

        ConfigStore.instance().store("config", {{"colour": "red"}})

        @hydra.main(None, "config", version_base="1.2")
        def main(config):
            pair, settings = ["{domains}/source", "{domains}/target"], {TINY | {"run_dir": "run"}}
            mine = dict(experiment="short", config_dir="mine")
            uda.adapt(*pair, backbone="python", settings=settings, **mine)
            assert hydra.compose("config").colour == "red"

        main()
    """
    Path("app.py").write_text(textwrap.dedent(app))
    subprocess.run([sys.executable, "app.py"], check=True)
    assert [result("run")[key] for key in ("method", "seed", "steps")] == ["mcc", 7, 2]
