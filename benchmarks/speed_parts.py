"""The input pipeline, the Grassmann loss and the EM, each against its plain form."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import baseline
import torch
from lightning.pytorch.utilities import move_data_to_device
from timing import Row, compared, race

from uda.data import PairedDataModule, Task, read_domain
from uda.data.checks import check_task
from uda.functional import fit_mixture, grassmann_distance

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def input_pipeline(folder: Path, cache: Path, rounds: int) -> Iterator[Row]:
    """Each call delivers 64 augmented images to the device. The baseline has a worker per core."""
    domain = check_task(Task(*[read_domain(folder)] * 2), cache, skip_unreadable=False).source
    data = PairedDataModule(domain, domain, batch_size=32, cache_dir=cache)
    stored = itertools.chain.from_iterable(itertools.repeat(data.train_dataloader()))
    workers = torch.get_num_threads()
    plain = baseline.image_batches(folder, 32, workers)

    def ours() -> None:
        data.on_after_batch_transfer(move_data_to_device(next(stored), DEVICE))

    def theirs() -> None:
        next(plain)[0].to(DEVICE)
        next(plain)[0].to(DEVICE)

    # One after the other, since the baseline's workers would go on decoding during our turn.
    own, _ = race(ours, lambda: None, rounds, repeats=4 * workers)
    other, _ = race(theirs, lambda: None, rounds, repeats=2 * workers)
    yield compared("Input pipeline on 1000-pixel JPEGs", own, other, 64)


def grassmann(rounds: int) -> Iterator[Row]:
    pair = [torch.randn(50, 1024, device=DEVICE, requires_grad=True) for _ in range(2)]
    torch.testing.assert_close(grassmann_distance(*pair), baseline.grassmann_distance(*pair))
    times = race(
        lambda: grassmann_distance(*pair).backward(),
        lambda: baseline.grassmann_distance(*pair).backward(),
        rounds,
        repeats=20,
    )
    yield compared("Grassmann loss and gradient, 50 × 1024", *times)


def mixture(rounds: int) -> Iterator[Row]:
    """Four distances in five are half-Gaussian, and the rest uniform."""
    right, wrong = 0.1 * torch.randn(44_000).abs(), 0.8 * torch.rand(11_000)
    distances = torch.cat([right, wrong]).double()
    for classes in (12, 345):
        labels = torch.randint(classes, (len(distances),))
        ours = partial(fit_mixture, distances, labels, classes)
        plain = partial(baseline.fit_mixture, distances.numpy(), labels.numpy(), classes)
        torch.testing.assert_close(ours()[0], torch.tensor(plain()).float(), atol=1e-4, rtol=0)
        yield compared(f"EM on 55,000 images, {classes} classes", *race(ours, plain, rounds))
