"""The quick recipe: its labeller on clusters with known classes, and its comparison."""

import pytest
import torch
from support import adapt, arguments, command, read_csv, result

from uda import UdaError
from uda.functional.propagation import propagate_classes

FROZEN = {"backbone__frozen": True, "compare_with_source_only": True}


def clusters(seed, sizes, shift):
    """Six source clusters in 16 dimensions; the target's have these sizes, and are all shifted."""
    generator = torch.Generator().manual_seed(seed)
    centres, direction = torch.randn(7, 16, generator=generator).split([6, 1])
    labels, truth = torch.arange(6).repeat(20), torch.arange(len(sizes)).repeat_interleave(sizes)
    source, target = (
        centres[numbers] + 0.2 * torch.randn(len(numbers), 16, generator=generator)
        for numbers in (labels, truth)
    )
    return source, labels, target + shift * direction, truth


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("sizes", "shift"),
    [([20] * 6, 0), ([20] * 6, 3), ([20, 20], 0.3), ([60, 30, 15, 8, 4, 3], 0.5), ([1] * 6, 0.5)],
    ids=["no shift", "far", "a third of the classes", "imbalanced", "one image each"],
)
def test_shifted_clusters_get_their_classes(seed, sizes, shift):
    source, labels, target, truth = clusters(seed, torch.tensor(sizes), shift)
    assert propagate_classes(source, labels, target, 6).argmax(dim=1).tolist() == truth.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_neither_the_order_of_rows_nor_the_axes_matter(seed):
    source, labels, target, _ = clusters(seed, torch.tensor([10] * 6), 1)
    torch.manual_seed(seed)
    rotation, order = torch.linalg.qr(torch.randn(16, 16)).Q, torch.randperm(len(target))
    moved = propagate_classes(source @ rotation, labels, 7 * target[order] @ rotation, 6)
    torch.testing.assert_close(moved, propagate_classes(source, labels, target, 6)[order])


@pytest.mark.parametrize("rows", [torch.zeros, torch.ones, torch.rand])
def test_one_image_per_class_and_a_single_target_image(rows):
    probabilities = propagate_classes(rows(3, 8), torch.arange(3), rows(1, 8), 3)
    assert float(probabilities.sum()) == pytest.approx(1)


def test_the_comparison_is_with_the_model_that_source_only_gives(domains):
    short = {"trainer__max_steps": 2, "backbone__frozen": True}
    plain, adapted = (
        adapt(domains, "source_only", **short),
        adapt(domains, "dann", **FROZEN | short),
    )
    compared = adapted.result["source_only"]
    for score in ("target_accuracy", "information_maximisation", "source_validation_accuracy"):
        assert compared[score] == plain.result[score]
    rows = zip(*(read_csv(run.folder / "predictions.csv") for run in (plain, adapted)), strict=True)
    changed = sum(ours["prediction"] != theirs["prediction"] for ours, theirs in rows)
    assert (compared["predictions_changed"], compared["predictions"]) == (changed, 21)


def test_the_comparison_on_two_processes(domains):
    more = "backbone.frozen=true", "trainer=ddp_cpu", "run_dir=run"
    assert "of 21 predictions changed" in command(*arguments(domains, "self_training"), *more).out
    assert result("run")["world_size"] == 2


def test_the_comparison_is_refused_when_fine_tuning(domains):
    with pytest.raises(UdaError, match=r"needs backbone\.frozen=true"):
        adapt(domains, compare_with_source_only=True)
