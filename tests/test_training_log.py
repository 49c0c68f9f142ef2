"""What training says of itself, and batches that are hard to fill."""

import math
import os
import statistics
from pathlib import Path

import colours
import pytest
import torch
from PIL import Image
from support import TINY, adapt, read_csv, state, write_images

import uda
from uda import UdaError
from uda.methods import SourceOnly
from uda.storage.run_files import RunFiles


@pytest.fixture
def painted():
    colours.paint("source")
    colours.paint("target", tint=20)


def predictions(run):
    rows = read_csv(run.folder / "predictions.csv")
    return {os.path.basename(row.pop("path")): row for row in rows}


class Failing(SourceOnly):
    def training_step(self, batch):
        logits = self.head(self.embed(batch.source.images)).logits
        bad = logits.sum() * (math.nan if self.global_step == 5 else 0)
        return self.objective({"fine": (1, logits.square().mean()), "bad": (1, bad)})


def test_a_nan_stops_the_run_names_the_term_and_leaves_the_last_good_checkpoint(domains):
    settings = TINY | {"run_dir": "run", "trainer.log_every_n_steps": 100}
    settings["trainer.checkpoint_minutes"] = 0
    with pytest.raises(UdaError, match="in loss/bad at step 6"):
        uda.adapt(
            domains / "source",
            domains / "target",
            method=Failing,
            backbone="python",
            settings=settings,
        )
    assert torch.load("run/checkpoints/last.ckpt")["global_step"] == 5
    assert all(tensor.isfinite().all() for tensor in state("run", "last").values())
    assert not Path("run/result.json").exists()


def test_a_collapse_is_warned_of(domains, caplog):
    assert adapt(domains, "source_only", domains / "target/ant").result["collapsed"]
    assert "Predictions have collapsed" in caplog.text


def test_the_log_shows_whether_adaptation_works(domains):
    run = adapt(domains, "rsda")
    last = read_csv(run.folder / "metrics.csv")[-1]
    names = "source", "adversarial", "robust", "entropy"
    assert all(last[f"loss/{name}"] for name in names)
    assert float(last["reversal_weight"]) == pytest.approx(2 / (1 + math.exp(-150 / 16)) - 1)
    diagnostics = run.result["diagnostics"]
    assert diagnostics["source_error"] == diagnostics["pseudo_label_disagreement"] == 0


def test_domain_accuracy_tells_domains_that_differ_from_domains_that_do_not(domains, tmp_path):
    def late_accuracy(target):
        unopposed = {"method__ramp_horizon": 1e6, "dataset__steps_per_epoch": 20}
        run = adapt(domains, "dann", target, **unopposed, method__lr=0.05)
        return statistics.fmean(RunFiles(run.folder).curves()["domain_accuracy"][1][-20:])

    (tmp_path / "black").mkdir()
    for shade in range(5):
        Image.new("L", (12, 12), shade).save(tmp_path / f"black/{shade}.png")
    assert late_accuracy(tmp_path / "black") > 0.9
    assert 0.3 < late_accuracy(domains / "source") < 0.7


@pytest.mark.parametrize("variant", ["rsda", "drmea"])
@pytest.mark.parametrize("count", [33, 1])
def test_a_target_that_does_not_fill_its_batches(domains, tmp_path, variant, count):
    write_images(tmp_path / "odd", count, seed=2)
    assert (
        len(predictions(adapt(domains, variant, tmp_path / "odd", dataset__batch_size=32))) == count
    )


def test_a_batch_of_one_is_refused_with_the_reason(domains):
    with pytest.raises(UdaError, match="at least 2, for batch norm"):
        adapt(domains, dataset__batch_size=1)


def test_hardly_any_shrinkage_still_gives_a_model(painted):
    wider_than_the_data = {"backbone__name": "tiny.Plain", "dataset__image_size": 16}
    assert (
        colours.run(method__shrinkage=1e-300, **colours.TRAINED, **wider_than_the_data).result[
            "steps"
        ]
        == 40
    )
