"""What someone who knows Lightning tries with a run: callbacks, limits and optimisers."""

import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import TINY, adapt, arguments, assert_same_run, command, read_csv, result, state

import uda
from uda import UdaError
from uda.methods import RSDA, SourceOnly

LAB = """
from lightning import Callback
from uda.callbacks import MixtureRefresh

class Rule(MixtureRefresh):
    def refresh(self, method, step):
        method.pseudo_labels.labels.fill_(2)
        method.pseudo_labels.weights.fill_(WEIGHT)

class OwnClock(Callback):
    def on_train_batch_start(self, trainer, method, *_):
        if trainer.global_step == 1:
            Rule.refresh(None, method, 1)

class Counting(Callback):
    def on_train_epoch_end(self, trainer, method):
        self.last = trainer.global_step
        print("watched", self.last)

class Enough(Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = trainer.global_step == 8
"""
LIGHTNINGS = "lightning.pytorch.callbacks"


def write_lab(weight=1.0):
    Path("lab.py").write_text(LAB.replace("WEIGHT", str(weight)))


def find_the_lab():
    sys.path.insert(0, ".")
    sys.dont_write_bytecode = True


def train(domains, *more, variant="rsda", **options):
    return command(*arguments(domains, variant), *more, before=find_the_lab, **options)


@pytest.mark.parametrize(
    "setting",
    [
        "callbacks.refresh._target_=lab.Rule",
        "callbacks.refresh._target_=lab.OwnClock",
        "trainer.callbacks=[{_target_:lab.Rule}]",
    ],
)
def test_a_rule_of_ones_own_takes_the_place_of_the_em_and_an_edit_makes_a_new_run(domains, setting):
    write_lab()
    train(domains, setting)
    (run,) = Path("runs").iterdir()
    assert state(run)["pseudo_labels.labels"].unique().tolist() == [2]
    assert "pseudo_labels_kept" not in read_csv(run / "metrics.csv")[0]
    assert "finished earlier" in train(domains, setting).out
    write_lab(0.5)
    assert "finished earlier" not in train(domains, setting).out


def test_watchers_leave_the_run_as_it_is_and_checkpoints_lie_inside_it(domains):
    write_lab()
    watchers = "callbacks=model_checkpoint", "callbacks.count._target_=lab.Counting"
    watchers += (f"callbacks.rate._target_={LIGHTNINGS}.LearningRateMonitor",)
    assert "watched 16" in train(domains, *watchers, "run_dir=run").out
    assert "finished earlier" in train(domains, "run_dir=run").out
    (kept,) = Path("run/checkpoints/kept").iterdir()
    assert len(list(uda.predict(kept, domains / "target"))) == 21
    train(domains, "trainer.enable_checkpointing=true", "run_dir=plain")
    assert list(Path("plain/checkpoints/kept").iterdir()) and not Path("history").exists()
    torch.testing.assert_close(state("run"), state("plain"), rtol=0, atol=0)


def test_target_labels_stop_no_run(domains):
    with pytest.raises(UdaError, match="target labels only score"):
        adapt(
            domains,
            callbacks="early_stopping",
            callbacks__early_stopping__monitor="target_accuracy",
        )


def test_an_early_stop_says_how_far_it_got_and_stays_there(domains):
    write_lab()
    more = "callbacks.enough._target_=lab.Enough", "run_dir=run"
    assert "step 8 of 16" in train(domains, *more).out
    Path("run/checkpoints/model.ckpt").unlink()
    assert "step 8 of 16" in train(domains, *more).out
    assert "a different run" in train(domains, "run_dir=run", expect=1).err


def test_a_time_limit_saves_and_the_seconds_add_up(domains):
    limit = "trainer.max_time=00:00:00:00"
    assert "Saved at step 1." in train(domains, limit, "run_dir=run", expect=142).err
    assert not Path("run/result.json").exists()
    stored = torch.load(last := "run/checkpoints/last.ckpt")
    assert stored["seconds"] > 0
    torch.save(stored | {"seconds": 1000}, last)
    train(domains, "run_dir=run")
    assert_same_run("run", adapt(domains).folder)
    assert result("run")["seconds"] > 1000
    assert "2 stopped" in train(domains, limit, "-m", "seed=1,2", expect=1).out


@pytest.mark.parametrize("limit", [2, 0.5])
def test_limiting_the_batches_shortens_each_epoch(domains, limit):
    short = adapt(domains, trainer__limit_train_batches=limit).folder
    assert result(short)["steps"] == 8
    torch.testing.assert_close(
        state(short), state(adapt(domains, dataset__steps_per_epoch=2).folder)
    )


class TwoOptimisers(SourceOnly):
    def __init__(self, backbone, num_classes, **training):
        super().__init__(backbone, num_classes, **training)
        self.automatic_optimization = False

    def configure_optimizers(self):
        return [
            torch.optim.SGD(part.parameters(), 0.01, 0.9) for part in (self.backbone, self.head)
        ]

    def training_step(self, batch):
        (source,) = self.outputs_of(batch.source.images)
        loss = self.objective({"source": (1, F.cross_entropy(source.logits, batch.source.labels))})
        self.manual_backward(loss)
        for optimizer in self.optimizers():
            optimizer.step()
            optimizer.zero_grad()


def test_two_optimisers_take_every_batch_and_resume_exactly(domains):
    own = f"method._target_={__name__}.TwoOptimisers"
    said = train(domains, own, "run_dir=whole", variant="source_only").out
    assert "step 16 of 16" in said
    assert [int(row["step"]) for row in read_csv("whole/metrics.csv")] == list(range(1, 17))
    more = own, "run_dir=broken"
    train(domains, *more, variant="source_only", expect=143, TRIPWIRE="SIGTERM loss/total 6")
    train(domains, *more, variant="source_only")
    assert_same_run("whole", "broken")


def test_a_subclass_is_tabled_by_its_own_name_and_its_edits_as_versions(domains):
    for rate in (0.01, 0.02):
        mine = type("Mine", (RSDA,), {"rate": rate, "__module__": __name__})
        settings = TINY | {"trainer.max_steps": 2}
        pair = domains / "source", domains / "target"
        uda.adapt(*pair, method=mine, backbone="python", settings=settings)
    command("report", "runs", "format=pdf")
    names = [row["Method"] for row in read_csv("runs/results.csv")]
    assert names == ["Mine [version 1]", "Mine [version 2]"]
    assert Path("runs/curves.pdf").read_bytes().startswith(b"%PDF")
    table = Path("runs/results.tex").read_text()
    assert r"\label{tab:custom-target-accuracy}" in table and r"source$\rightarrow$target" in table
