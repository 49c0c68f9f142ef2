import pytest
import torch
from support import VARIANTS, adapt, arguments, command, read_csv, result, state

import uda
from uda.data.batches import datamodule
from uda.data.batches.inputs import Pixels

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("precision", "frozen"), [("32", True), ("32", False), ("16", False)])
def test_a_model_trained_on_the_gpu_predicts_alike_on_the_cpu(domains, variant, precision, frozen):
    run = adapt(
        domains,
        variant,
        trainer__accelerator="gpu",
        trainer__precision=precision,
        backbone__frozen=frozen,
    )
    own = [float(row["confidence"]) for row in read_csv(run.folder / "predictions.csv")]
    assert [p.confidence for p in uda.predict(run.checkpoint, domains / "target")] == pytest.approx(
        own, abs=1e-2
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_replayed_graphs_learn_the_same_weights(domains, variant, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    how = {"trainer.accelerator": "gpu", "trainer.precision": "32", "backbone.name": "tiny.Normed"}
    plain, compiled = (
        adapt(domains, variant, trainer__compile=on, run_dir=f"run-{on}", **how).folder
        for on in (False, True)
    )
    assert len(replays) >= 16
    torch.testing.assert_close(state(compiled), state(plain), atol=5e-3, rtol=1e-2)


def test_images_on_the_gpu_give_the_run_that_read_ones_do(domains, monkeypatch):
    how = {"trainer.accelerator": "gpu", "trainer.precision": "32"}
    places, keep_on = [], Pixels.keep_on
    monkeypatch.setattr(Pixels, "keep_on", lambda *call: places.append(keep_on(*call)))
    kept = adapt(domains, run_dir="kept", **how).folder
    assert len(places) == 3
    monkeypatch.setattr(datamodule, "KEPT_SHARE", 0)
    read = adapt(domains, run_dir="read", **how).folder
    assert len(places) == 3
    torch.testing.assert_close(state(kept), state(read), atol=1e-3, rtol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
def test_every_gpu_takes_part(domains):
    command(*arguments(domains), "trainer=ddp", "trainer.accelerator=gpu", "run_dir=run")
    assert result("run")["world_size"] == torch.cuda.device_count()
