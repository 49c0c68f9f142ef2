import threading

import numpy as np
import pytest
import torch

from uda.data import PairedDataModule, Preprocessing, read_domain
from uda.data.batches.inputs import Features
from uda.data.batches.loader import one_ahead
from uda.data.batches.sampler import hold_out, rows_at
from uda.data.batches.transforms import PADDING, crop_windows, draw_windows
from uda.evaluation.passes import whole_domain_pass

RAW = Preprocessing(8, 12, (0, 0, 0), (1 / 255,) * 3)


@pytest.mark.parametrize(("size", "batch"), [(33, 32), (5, 12), (100, 7), (1, 4)])
def test_batches_are_full_and_each_pass_covers_the_domain(size, batch):
    batches = [rows_at(step, batch, size, 0, "source") for step in range(size)]
    assert {len(rows) for rows in batches} == {batch}
    for one_pass in np.concatenate(batches).reshape(batch, size):
        assert sorted(one_pass) == list(range(size))


def test_order_depends_on_seed_and_domain():
    orders = {tuple(rows_at(0, 20, 20, seed, name)) for seed in (0, 1) for name in "ab"}
    assert len(orders) == 4


@pytest.mark.parametrize("share", [0.1, 0.5, 0.99])
def test_a_hold_out_leaves_every_class_in_training(share):
    labels = np.repeat([0, 1, 2], [1, 7, 100])
    held = hold_out(labels, share, 0)
    assert set(labels[~held]) == {0, 1, 2}
    assert held[labels == 2].sum() == round(100 * share)


def test_an_epoch_is_a_pass_over_the_larger_domain(domains):
    pair = read_domain(domains / "source"), read_domain(domains / "target")
    assert PairedDataModule(*pair, batch_size=4, epoch_over="smaller").steps_per_epoch == 6
    data = PairedDataModule(*pair, batch_size=4, preprocessing=RAW)
    batches = [data.on_after_batch_transfer(batch) for batch in data.train_dataloader()]
    assert len(batches) == 8
    assert batches[0].target._fields == ("images", "indices")
    for source, target in batches:
        assert source.images.mean((2, 3)).argmax(1).equal(source.labels)
        assert target.images.mean((2, 3)).argmax(1).equal(target.indices // 7)


def test_random_crops_are_exact_windows_at_every_offset_and_both_ways_round():
    image = torch.arange(144, dtype=torch.uint8).view(1, 12, 12, 1).expand(600, 12, 12, 3)
    crops = crop_windows(
        image, draw_windows(600, RAW, "random", True, np.random.default_rng(0)), RAW
    )
    plain = image[0, :, :, 0]
    windows = [plain[y : y + 8, x : x + 8] for y in range(5) for x in range(5)]
    expected = {tuple(w.flatten().tolist()) for window in windows for w in (window, window.flip(1))}
    assert (crops - crops.round()).abs().max() < 1e-3
    assert {tuple(crop[0].round().int().flatten().tolist()) for crop in crops} == expected


def test_resized_crops_stay_inside_and_span_their_range_of_areas():
    windows = draw_windows(2000, Preprocessing(), "resized", False, np.random.default_rng(0))
    extents = windows[:, [0, 1], [0, 1]]
    assert (windows[:, :, 2].abs() + extents).max() <= 1 + 1e-6
    assert 0.075 < extents.prod(1).min() < 0.09
    assert extents.prod(1).max() > 0.95


def test_evaluation_takes_the_normalised_centre():
    square = torch.arange(16, dtype=torch.uint8).view(1, 4, 4, 1).expand(1, 4, 4, 3)
    crop = Preprocessing(2, 4, (5 / 255,) * 3, (2 / 255,) * 3)(square)
    torch.testing.assert_close(crop[0, 1], torch.tensor([[0, 0.5], [2, 2.5]]))


def test_the_padding_for_an_apple_gpu_gives_the_same_crops(monkeypatch):
    squares = torch.randint(256, (500, 12, 12, 3), generator=torch.manual_seed(0)).byte()
    windows = draw_windows(500, RAW, "resized", True, np.random.default_rng(0))
    expected = crop_windows(squares, windows, RAW)
    monkeypatch.setitem(PADDING, "cpu", PADDING["mps"])
    assert PADDING["mps"] != "border"
    torch.testing.assert_close(crop_windows(squares, windows, RAW), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("views", [1, 2, ("weak", "strong")])
def test_images_that_are_kept_give_the_batches_of_those_that_are_read(domains, views):
    pair = read_domain(domains / "source"), read_domain(domains / "target")
    data = PairedDataModule(*pair, batch_size=4, preprocessing=RAW)
    data.streams = {"source": 1, "target": views}

    def epoch():
        stored = list(data.train_dataloader())
        return stored[0], [data.on_after_batch_transfer(batch) for batch in stored]

    read = epoch()[1]
    data.keep_images_on(torch.device("cpu"), room=51 * 12 * 12 * 3)
    stored, kept = epoch()
    assert stored["source"].inputs.shape == (4,), "only the rows' numbers travel"
    torch.testing.assert_close(kept, read, rtol=0, atol=0)
    data.teardown("fit")
    assert epoch()[0]["source"].inputs.shape == (4, 12, 12, 3)


def test_with_room_for_one_domain_the_target_is_kept(domains):
    pair = read_domain(domains / "source"), read_domain(domains / "target")
    data = PairedDataModule(*pair, preprocessing=RAW)
    data.keep_images_on(torch.device("cpu"), room=50 * 12 * 12 * 3)
    assert [data.splits[name].inputs.read([0]).ndim for name in ("source", "target")] == [4, 1]


def test_a_thread_reads_exactly_one_batch_ahead():
    has_read = [threading.Event() for _ in range(3)]

    def items():
        for number, event in enumerate(has_read):
            event.set()
            yield number

    ahead = one_ahead(items(), lambda: None)
    assert next(ahead) == 0 and has_read[1].wait(60) and not has_read[2].is_set()
    assert list(ahead) == [1, 2]


def test_a_pass_of_many_copies_keeps_its_rows_in_order():
    rows = torch.arange(70_001.0)[:, None]
    (doubled,) = whole_domain_pass(
        torch.nn.Identity(), lambda batch: [2 * batch], Features(rows), torch.device("cpu")
    )
    assert doubled.equal(2 * rows)
