"""Target labels only score, and label-free scores may choose."""

import math
import os
import random
import shutil

import pytest
import torch
from support import (
    VARIANTS,
    adapt,
    assert_same_weights,
    read_csv,
    write_images,
)

from uda.evaluation import scores
from uda.evaluation.diagnostics import proxy_a_distance
from uda.evaluation.metrics import accuracy, class_accuracies, confusion_matrix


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


def test_a_separate_test_set_is_scored_and_not_adapted_on(domains, tmp_path):
    write_images(tmp_path / "test/ant", 4, colour=1, seed=2)
    run = adapt(domains, dataset__target_test=tmp_path / "test")
    assert run.result["per_class_accuracy"] == {"ant": 0}
    assert_same_weights(run.folder, adapt(domains).folder)
