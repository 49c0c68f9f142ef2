"""A domain: images in a fixed order, with a class name for those that have one."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from uda.data.images import open_image, to_rgb
from uda.errors import UdaError

DIGEST_BYTES = 16


@dataclass(slots=True)
class Sample:
    """One image: a file, or whatever `load` returns, in which case `path` is only its name.

    `group` numbers its source among several. `row` is the list and line that named it.
    """

    path: str
    label: str | None = None
    load: Callable[[], Image.Image] | None = None
    _digest: bytes | None = field(default=None, repr=False, compare=False)
    group: int = 0
    row: tuple[Path, int] | None = field(default=None, repr=False, compare=False)

    def open(self, at_least: int | None = None) -> Image.Image:
        return to_rgb(self.load()) if self.load else open_image(self.path, at_least)

    @property
    def digest(self) -> bytes:
        """A hash of the content, which caches and a run's identity use in place of the path."""
        if self._digest is None:
            if self.load:
                image = self.open()
                content = repr(image.size).encode() + image.tobytes()
            else:
                content = Path(self.path).read_bytes()
            self._digest = hashlib.sha256(content).digest()[:DIGEST_BYTES]
        return self._digest


@dataclass(frozen=True)
class Domain:
    """`from_list` says that labels were written in a file, not guessed from folder names."""

    name: str
    samples: Sequence[Sample]
    from_list: bool = False

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def labels(self) -> list[str | None]:
        return [sample.label for sample in self.samples]

    def subset(self, rows: Iterable[int]) -> "Domain":
        return replace(self, samples=[self.samples[row] for row in rows])

    def relabelled(self, labels: Iterable[str | None]) -> "Domain":
        pairs = zip(self.samples, labels, strict=True)
        return replace(self, samples=[replace(sample, label=label) for sample, label in pairs])

    @classmethod
    def from_dataset(cls, dataset: Any, name: str = "dataset") -> "Domain":
        """Wrap a map-style dataset of images or of (image, label) pairs.

        An image is a PIL image, an array [H, W] or [H, W, C], or a tensor [H, W] or [C, H, W];
        8-bit, or floats within 0 to 1. Integer labels are named by `dataset.classes` if it exists.
        """
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise UdaError(f"{name} must be a folder, a list file, or a dataset with a length.")
        names = getattr(dataset, "classes", None)
        samples = []
        for row in range(len(dataset)):
            item = dataset[row]
            label = item[1] if isinstance(item, tuple | list) and len(item) > 1 else None
            if label is not None and not isinstance(label, str):
                label = str(names[int(label)] if names and int(label) >= 0 else int(label))
            samples.append(Sample(f"{name}[{row}]", label, partial(_image_of, dataset, row)))
        return cls(name, samples, from_list=True)


@dataclass(frozen=True)
class Task:
    """Named splits, as a dataset loader returns them. Only the target is always there.

    `target_test` is scored on but never adapted on. `target_labelled` is trained on but never
    scored. `classes` are the model's, in its order; a run works them out. `name`
    replaces the one that the task was asked for by.
    """

    source: Domain | None
    target: Domain
    target_test: Domain | None = None
    target_labelled: Domain | None = None
    classes: Sequence[str] | None = None
    name: str | None = None

    @property
    def splits(self) -> dict[str, Domain]:
        return {name: split for name, split in vars(self).items() if isinstance(split, Domain)}


def _image_of(dataset: Any, row: int) -> Image.Image:
    item = dataset[row]
    image = item[0] if isinstance(item, tuple | list) else item
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, str | Path):
        return open_image(image)
    pixels = torch.as_tensor(image)
    if isinstance(image, np.ndarray) and pixels.ndim == 3:
        pixels = pixels.permute(2, 0, 1)
    if pixels.is_floating_point():
        if pixels.min() < 0 or pixels.max() > 1:
            raise ValueError("floats must lie within 0 to 1; leave normalising to uda")
        pixels = (pixels * 255).round().to(torch.uint8)
    return to_pil_image(pixels)
