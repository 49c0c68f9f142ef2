"""The quick recipe: its labeller on clusters with known classes, and its comparison."""

import pytest
import torch
import torch.nn.functional as F
from forked_ranks import fork_ranks
from sklearn.kernel_ridge import KernelRidge
from support import adapt, arguments, command, read_csv, result

from uda import UdaError
from uda.recipe.kernel import kernel_voter
from uda.recipe.labelling import Labeller
from uda.recipe.propagation import Problem

FROZEN = {"backbone__frozen": True, "compare_with_source_only": True}


def propagate_classes(source, labels, target, classes):
    return Labeller().label([Problem.plain(source, labels, target, classes)])


def relabel_by_kernel(source, labels, target, guesses, rounds):
    vote = kernel_voter(source, labels, target, int(labels.max()) + 1)
    for _ in range(rounds):
        guesses = vote(guesses).argmax(dim=1)
    return guesses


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
    [
        ([20] * 6, 0),
        ([20] * 6, 1.5),
        ([20, 20], 0.3),
        ([20], 0.3),
        ([60, 30, 15, 8, 4, 3], 0.5),
        ([1] * 6, 0.5),
    ],
    ids=["no shift", "far", "a third of the classes", "one class", "imbalanced", "one image each"],
)
def test_shifted_clusters_get_their_classes(seed, sizes, shift):
    source, labels, target, truth = clusters(seed, torch.tensor(sizes), shift)
    assert propagate_classes(source, labels, target, 6).tolist() == truth.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_neither_the_order_of_rows_nor_the_axes_matter(seed):
    source, labels, target, _ = clusters(seed, torch.tensor([10] * 6), 1)
    torch.manual_seed(seed)
    target += torch.randn_like(target)  # So that many rows are in doubt.
    rotation, order = torch.linalg.qr(torch.randn(16, 16)).Q, torch.randperm(len(target))
    moved = propagate_classes(source @ rotation, labels, 7 * target[order] @ rotation, 6)
    torch.testing.assert_close(moved, propagate_classes(source, labels, target, 6)[order])


@pytest.mark.parametrize("rows", [torch.zeros, torch.ones, torch.rand])
def test_one_image_per_class_and_a_single_target_image(rows):
    torch.manual_seed(0)
    source = rows(3, 8)
    (guess,) = propagate_classes(source, torch.arange(3), source[1:2], 3)
    assert torch.equal(source[guess], source[1])


@pytest.mark.parametrize("seed", range(3))
def test_a_kernel_round_is_ridge_regression_refitted_without_each_row(seed):
    torch.manual_seed(seed)
    rows, classes = F.normalize(torch.randn(40, 16)), torch.randint(3, (40,))
    weights, expected = torch.tensor([1 / 0.3] * 20 + [1 / 3] * 20), []
    for row in range(20, 40):
        rest = torch.arange(40) != row
        model = KernelRidge(kernel="rbf", gamma=1)
        model.fit(rows[rest].numpy(), F.one_hot(classes)[rest].numpy(), weights[rest].numpy())
        expected.append(model.predict(rows[[row]].numpy()).argmax())
    guesses = relabel_by_kernel(rows[:20], classes[:20], rows[20:], classes[20:], 1)
    assert guesses.tolist() == expected


def test_wrong_guesses_are_mended_among_more_rows_than_landmarks():
    source, labels, target, truth = clusters(0, torch.tensor([400] * 6), 0)
    guesses = torch.where(torch.arange(len(truth)) % 5 == 0, (truth + 1) % 6, truth)
    mended = relabel_by_kernel(F.normalize(source), labels, F.normalize(target), guesses, 2)
    assert torch.equal(mended, truth)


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
    outcome = command(*arguments(domains, "self_training"), *more, before=fork_ranks)
    assert "of 21 predictions changed" in outcome.out
    assert result("run")["world_size"] == 2


def test_the_comparison_is_refused_when_fine_tuning(domains):
    with pytest.raises(UdaError, match=r"needs backbone\.frozen=true"):
        adapt(domains, compare_with_source_only=True)
