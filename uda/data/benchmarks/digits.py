"""MNIST, USPS and SVHN, through torchvision."""

from pathlib import Path

from uda.data.benchmarks.benchmark import split_task
from uda.data.domain import Domain, Task
from uda.errors import UdaError
from uda.messages import log

# Name, official page, torchvision's layout, and the sizes of the training and test splits.
DOMAINS = {
    "M": ("MNIST", "http://yann.lecun.com/exdb/mnist/", "MNIST/raw/*-ubyte", (60000, 10000)),
    "U": (
        "USPS",
        "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass.html#usps",
        "usps.bz2 and usps.t.bz2",
        (7291, 2007),
    ),
    "S": (
        "SVHN",
        "http://ufldl.stanford.edu/housenumbers/",
        "train_32x32.mat and test_32x32.mat",
        (73257, 26032),
    ),
}


def digits(root: str | Path | None, task: str, download: bool = False) -> Task:
    """Train and adapt on the training splits; score on the target's test split."""
    source, target = split_task(task, list(DOMAINS))
    splits = (source, True), (target, True), (target, False)
    labelled, unlabelled, test = (_read(root, code, train, download) for code, train in splits)
    return Task(labelled, unlabelled, test)


def _read(root: str | Path | None, code: str, train: bool, download: bool) -> Domain:
    from torchvision import datasets

    name, page, layout, sizes = DOMAINS[code]
    split = "train" if train else "test"
    missing = UdaError(
        f"{name} is not under dataset.root={root}. Add dataset.download=true, or get it from "
        f"{page} so that dataset.root holds {layout}."
    )
    if not root:
        raise missing
    which = {"split": split} if name == "SVHN" else {"train": train}
    try:
        dataset = getattr(datasets, name)(Path(root).expanduser(), download=download, **which)
    except (RuntimeError, OSError) as error:
        raise missing from error
    dataset.classes = [str(digit) for digit in range(10)]
    if len(dataset) != (expected := sizes[0 if train else 1]):
        log.warning(f"{name}'s {split} split has {len(dataset):,} images, not {expected:,}.")
    return Domain.from_dataset(dataset, f"{name}-{split}")
