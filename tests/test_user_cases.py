"""Situations that broke other tools. Those about DDP and resuming are in the files named so."""

import math
import os
import random
import shutil
import statistics
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import TINY, VARIANTS, adapt, assert_same_weights, read_csv, state, write_images

import uda
from uda import UdaError
from uda.data import read_domain
from uda.evaluation import scores
from uda.evaluation.diagnostics import proxy_a_distance
from uda.evaluation.metrics import accuracy, class_accuracies, confusion_matrix
from uda.methods import SourceOnly
from uda.storage.run_files import RunFiles


def predictions(run):
    rows = read_csv(run.folder / "predictions.csv")
    return {os.path.basename(row.pop("path")): row for row in rows}


@pytest.mark.parametrize("variant", VARIANTS)
def test_true_shuffled_and_absent_target_labels_give_the_same_model(domains, tmp_path, variant):
    files = sorted((domains / "target").rglob("*.png"))
    shuffled = random.Random(0).sample([file.parent.name for file in files], len(files))
    for file, label in zip(files, shuffled, strict=True):
        for folder in (tmp_path / "shuffled" / label, tmp_path / "flat"):
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
    true, *others = (
        adapt(domains, variant, target, selection="information_maximisation")
        for target in (domains / "target", tmp_path / "shuffled", tmp_path / "flat")
    )
    for other in others:
        assert other.result["target_accuracy"] != true.result["target_accuracy"]
        assert other.result["selected_step"] == true.result["selected_step"]
        assert_same_weights(true.folder, other.folder)
        assert predictions(true) == predictions(other)


@pytest.mark.parametrize(
    "score", ["source_validation_accuracy", "information_maximisation", "cluster_ami"]
)
def test_selection_reports_the_epoch_with_the_best_score(domains, score):
    run = adapt(domains, "rsda_staged", selection=score)
    rows = [row for row in read_csv(run.folder / "metrics.csv") if row[score]]
    best, step = max((float(row[score]), int(row["step"])) for row in rows)
    assert (run.result[score], run.result["selected_step"]) == (best, step)
    if score == "information_maximisation":
        assert step < 16, "the restarts should leave the last epoch less confident"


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


def test_always_predicting_the_majority_scores_90_overall_and_50_by_class():
    confusion = confusion_matrix(torch.tensor([[1.0, 0, 0]] * 11), torch.tensor([0] * 9 + [1, -1]))
    assert (accuracy(confusion), class_accuracies(confusion).nanmean()) == (0.9, 0.5)


def test_label_free_scores_at_their_extremes():
    varied, collapsed = 50 * torch.eye(4).repeat(10, 1), 50 * torch.eye(4)[[0] * 40]
    assert scores.information_maximisation(varied) == pytest.approx(math.log(4))
    assert scores.information_maximisation(collapsed) == pytest.approx(0, abs=1e-6)
    assert scores.cluster_ami(varied, varied) == pytest.approx(1)
    assert scores.cluster_ami(varied, varied.sort(0).values) < 0.1
    assert scores.cluster_ami(collapsed, collapsed) == 0
    assert (scores.has_collapsed(varied), scores.has_collapsed(collapsed)) == (False, True)
    one, other = torch.randn(2, 400, 5, generator=torch.Generator().manual_seed(0))
    assert proxy_a_distance(one, other) < 0.2
    assert proxy_a_distance(one, other + 20) == 2


def test_a_collapse_is_warned_of(domains, caplog):
    assert adapt(domains, "source_only", domains / "target/ant").result["collapsed"]
    assert "Predictions have collapsed" in caplog.text


def test_a_list_without_labels_is_predicted_in_input_order(domains, tmp_path):
    paths = random.Random(0).sample(sorted(map(str, (domains / "target").rglob("*.png"))), 21)
    (tmp_path / "list.txt").write_text("\n".join(paths))
    run = adapt(domains, "rsda", tmp_path / "list.txt")
    rows = read_csv(run.folder / "predictions.csv")
    assert list(rows[0]) == ["path", "prediction", "confidence", "trust"]
    assert [(row["path"], row["prediction"]) for row in rows] == [
        (p, Path(p).parent.name) for p in paths
    ]
    assert run.result["target_accuracy"] is run.result["per_class_accuracy"] is None


def test_a_nested_folder_whose_names_are_no_classes_is_unlabelled(domains, tmp_path):
    write_images(tmp_path / "camera/2024/june", 4, seed=2)
    assert adapt(domains, "dann", tmp_path / "camera").result["target_accuracy"] is None


def test_classes_match_by_name(own_domains, caplog):
    for file in (own_domains / "target/bee").iterdir():
        file.unlink()
    (own_domains / "target/cat").rename(own_domains / "target/Cat")
    write_images(own_domains / "target/dog", 2, seed=2)
    run = adapt(own_domains, "source_only")
    assert run.result["per_class_accuracy"] == {"ant": 1, "cat": 1}
    assert run.result["target_mean_class_accuracy"] == 1
    assert "the source lacks: dog" in caplog.text
    assert "has no image of bee" in caplog.text
    assert len(predictions(run)) == 16


def test_litter_and_a_looping_link_change_nothing(own_domains):
    source = own_domains / "source"
    clean = read_domain(source)
    for folder in (".ipynb_checkpoints", "__MACOSX/ant", "ant/.ipynb_checkpoints"):
        write_images(source / folder, 1)
    for name in (".DS_Store", "ant/._a.jpg", "ant/Thumbs.db"):
        (source / name).write_text("litter")
    (source / "ant/loop").symlink_to(source)
    assert read_domain(source) == clean


def test_all_unreadable_files_and_mismatches_are_named_at_once(own_domains, caplog):
    write_images(own_domains / "target/dog", 1, suffix=".jpg", prefix="half")
    half = own_domains / "target/dog/half00.jpg"
    half.write_bytes(half.read_bytes()[:-30])
    (own_domains / "source/ant/empty.png").touch()
    (own_domains / "target/ant/text.jpg").write_text("hello")
    with pytest.raises(
        UdaError, match="(?s)empty.png: an empty file.*text.jpg: not an image.*half00"
    ):
        adapt(own_domains, dataset__num_workers=1)
    assert "the source lacks: dog" in caplog.text
    assert not Path("runs").exists()
    run = adapt(own_domains, dataset__num_workers=1, dataset__skip_unreadable=True)
    assert "Left out 3 unreadable images" in caplog.text
    assert len(predictions(run)) == 21
    assert_same_weights(
        run.folder, adapt(own_domains, dataset__skip_unreadable=True, run_dir="x").folder
    )


def test_images_in_both_domains_are_warned_of(own_domains, caplog):
    shutil.copy(own_domains / "source/ant/ant00.png", own_domains / "target/ant/copy.png")
    adapt(own_domains, "source_only", trainer__max_steps=1)
    assert "1 target images are in the source too" in caplog.text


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


def test_a_separate_test_set_is_scored_and_not_adapted_on(domains, tmp_path):
    write_images(tmp_path / "test/ant", 4, colour=1, seed=2)
    run = adapt(domains, dataset__target_test=tmp_path / "test")
    assert run.result["per_class_accuracy"] == {"ant": 0}
    assert_same_weights(run.folder, adapt(domains).folder)


def test_nothing_is_written_into_a_dataset(own_domains):
    def listing():
        return {path: path.stat().st_mtime_ns for path in own_domains.rglob("*")}

    before = listing()
    adapt(own_domains, backbone__frozen=True)
    assert listing() == before
    with pytest.raises(UdaError, match="lies inside the dataset"):
        adapt(own_domains, cache_dir=own_domains / "source/cache")
