"""Near copies, found by their features."""

from pathlib import Path

import torch
import torch.nn.functional as F
from support import write_images

from uda.data import Domain, Sample, Task, read_domain
from uda.data.summary import warn_of_oddities
from uda.features import copies
from uda.features.copies import copies_of_one, originals_of, warn_of_copies


def around(centres, distance, seed=0):
    """Rows at about this cosine distance from the unit rows `centres`."""
    noise = torch.randn(centres.shape, generator=torch.Generator().manual_seed(seed))
    return F.normalize(centres + (2 * distance) ** 0.5 * F.normalize(noise))


def domain(name, count):
    samples = [Sample(f"{name}{n}", _digest=f"{name}{n}".encode()) for n in range(count)]
    return Domain(name, samples)


ONE = F.normalize(torch.ones(1, 256)).expand(20, -1)
SOURCE, FRESH = around(ONE, 0.5, seed=1), around(ONE, 0.5, seed=2)


def test_a_copy_finds_its_original_even_where_that_is_there_twice(monkeypatch):
    monkeypatch.setattr(copies, "BLOCK_VALUES", 50)
    features = torch.cat([FRESH[:2], around(SOURCE[[7, 3]], 0.03), 5 * SOURCE[4:5]])
    assert originals_of(features, SOURCE).tolist() == [-1, -1, 7, 3, 4]
    assert (originals_of(features, SOURCE.repeat(2, 1))[2:] % 20).tolist() == [7, 3, 4]


def test_look_alikes_in_a_narrow_domain_are_no_copies():
    source, fresh = around(ONE, 0.025, seed=1), around(ONE, 0.025, seed=2)
    assert originals_of(fresh, source).tolist() == [-1] * 20
    assert originals_of(around(source[:3], 0.005), source).tolist() == [0, 1, 2]
    assert not copies_of_one(around(ONE, 0.08)).any()


def test_warnings_count_the_copies(caplog):
    task = Task(domain("s", 20), domain("t", 20), domain("x", 6))
    warn_of_copies(
        task.splits, {"source": SOURCE, "target": FRESH, "target_test": around(ONE[:6], 0.5)}
    )
    assert not caplog.text
    target = torch.cat([FRESH[:8], around(FRESH[8:9].expand(12, -1), 0.005)])
    test = around(torch.cat([SOURCE[10:14], FRESH[:2]]), 0.02)
    warn_of_copies(task.splits, {"source": SOURCE, "target": target, "target_test": test})
    first, second, third = caplog.messages
    assert "4 of 6 target_test images are near copies of images in the source" in first
    assert "x0 of s10" in first and "2 of 6" in second and "x4 of t0" in second
    assert "12 of 20 target images are near copies of one image, such as t8" in third


def test_a_test_set_that_is_the_target_is_named_once(caplog):
    write_images(Path("images"), 3)
    task = Task(None, read_domain("images"), read_domain("images"))
    warn_of_oddities(task)
    warn_of_copies(task.splits, {"target": FRESH[:3], "target_test": FRESH[:3]})
    (message,) = caplog.messages
    assert "The target_test is the target: 3 target_test images" in message
