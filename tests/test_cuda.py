import pytest
import torch
from support import VARIANTS, adapt, arguments, command, read_csv, result

import uda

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


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
def test_every_gpu_takes_part(domains):
    command(*arguments(domains), "trainer=ddp", "trainer.accelerator=gpu", "run_dir=run")
    assert result("run")["world_size"] == torch.cuda.device_count()
