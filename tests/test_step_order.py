"""What a step leaves behind: state changed at its very end, and an optimiser that restarts."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from support import TINY, assert_same_run
from test_methods import build, fit

import uda
from uda.callbacks import Evaluation
from uda.errors import Stopped
from uda.methods import RSDA, SourceOnly


class Drifting(SourceOnly):
    """Changes its weights in `on_train_batch_end`, as a moving average does."""

    def on_train_batch_end(self, *_):
        self.head.classifier.bias.data[0] += 100


class DriftingByCallback(SourceOnly):
    def configure_callbacks(self):
        return LambdaCallback(
            on_train_batch_end=lambda _, method, *rest: Drifting.on_train_batch_end(method)
        )


@pytest.mark.parametrize("cls", [Drifting, DriftingByCallback])
def test_scores_and_checkpoints_see_the_end_of_a_step_under_a_plain_trainer(domains, cls):
    method, evaluation = build(cls, lr=1e-9), Evaluation("information_maximisation")
    saving = ModelCheckpoint("saved", monitor="information_maximisation", every_n_train_steps=4)
    fit(method, domains, epochs=1, callbacks=[evaluation, saving], enable_checkpointing=True)
    saved = torch.load(saving.best_model_path)["state_dict"]
    for state in (method.state_dict(), evaluation.best_weights, saved):
        assert state["head.classifier.bias"][0] == pytest.approx(400, abs=1)
    assert saving.best_model_score == pytest.approx(evaluation.best_score)


def test_scores_are_not_taken_from_a_pass_made_before_the_end_of_the_step(domains):
    seen = []

    class Noting(Evaluation):
        def on_train_batch_end(self, trainer, method, *_):
            seen.append(float(method.outputs_for("target").logits[:, 0].mean()))

    early = LambdaCallback(on_train_batch_end=lambda _, method, *rest: method.outputs_for("target"))
    fit(build(Drifting, lr=1e-9), domains, epochs=1, callbacks=[early, Noting()])
    assert seen == pytest.approx([100, 200, 300, 400], abs=10)


@pytest.mark.parametrize("cls", [Drifting, DriftingByCallback])
def test_state_changed_at_the_end_of_a_step_resumes_exactly(domains, cls, monkeypatch):
    def run(folder):
        pair, settings = (domains / "source", domains / "target"), TINY | {"run_dir": folder}
        uda.adapt(*pair, method=cls, backbone="python", settings=settings)

    def stop(method, batch, index):
        if method.global_step == 6:
            raise Stopped(15)
        return begin(method, batch, index)

    run("whole")
    begin = SourceOnly.on_train_batch_start
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(SourceOnly, "on_train_batch_start", stop)
        run("broken")
    run("broken")
    assert_same_run("whole", "broken")


def test_a_stage_whose_first_step_the_scaler_skips_has_no_momentum(domains, monkeypatch):
    real = torch.empty_like
    monkeypatch.setattr(torch, "empty_like", lambda *a, **k: real(*a, **k).fill_(7))
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**120)
    lengths = {"first_phase_steps": 3, "stages": 1, "stage_steps": 1}
    method = build(RSDA, schedule="staged", discriminator_width=8, **lengths)
    fit(method, domains, epochs=1, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    assert method.phase(3).stage == 1 and scaler.get_scale() == 2.0**116, "every step was skipped"
    state = method.trainer.optimizers[0].state
    assert {float(own["momentum_buffer"].sum()) for own in state.values()} == {0}
