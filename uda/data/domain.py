"""A domain: images in a fixed order, with a class name for those that have one."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from uda.data.images.decoding import Decoding
from uda.data.images.formats import Source, open_image
from uda.errors import UdaError

DIGEST_BYTES = 16


@dataclass(slots=True)
class Sample:
    """One image: a file, or whatever `load` returns, in which case `path` is only its name.

    `group` numbers its source among several. `row` is the list and line that named it. Images of
    one `subject`, such as a patient, stay on one side of a hold-out.
    """

    path: str
    label: str | None = None
    load: Callable[[], Source] | None = None
    _digest: bytes | None = field(default=None, repr=False, compare=False)
    group: int = 0
    row: tuple[Path, int] | None = field(default=None, repr=False, compare=False)
    decoding: Decoding = field(default=Decoding(), repr=False, compare=False)
    _content: bytes | None = field(default=None, repr=False, compare=False)
    subject: str | None = None

    @property
    def source(self) -> Source:
        return self.load() if self.load else self.path

    @property
    def place(self) -> str:
        return f"{self.row[0]}, line {self.row[1]}" if self.row else self.path

    def open(self, at_least: int | None = None) -> Image.Image:
        return open_image(self.source, at_least, self.decoding)

    def square(self, side: int) -> Image.Image:
        return open_image(self.source, decoding=self.decoding, square=side)

    @property
    def digest(self) -> bytes:
        """A hash of what is read, which caches and a run's identity use in place of the path."""
        return self._digest or self.content

    @property
    def content(self) -> bytes:
        """A hash of the file as it was first seen, or of the pixels that `load` gave."""
        if self._content is None:
            self._content = self._hash()
        return self._content

    def require_unchanged(self) -> None:
        """Or a cache would keep what was made of the new image under the old one's digest."""
        if self.content != self._hash():
            raise UdaError(
                f"{self.path} changed while the run was reading it. Run the command again once "
                "the images are as you want them."
            )

    def _hash(self) -> bytes:
        digest = hashlib.sha256()
        if self.load:
            image = self.open()
            digest.update(repr(image.size).encode() + image.tobytes())
        else:
            with open(self.path, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        return digest.digest()[:DIGEST_BYTES]


@dataclass(frozen=True)
class Domain:
    """`from_list` says that labels were given, not guessed from what lies in a folder.

    `notes` say how it was read. A source may have images with no label if it is `from_table`, as
    one with a folder for such images counts too. Labels that are `is_loose` may still hold marks
    for none, or a table's several spellings of one class. The `decoding` of one that `is_checked`
    has been fitted to its images.
    """

    name: str
    samples: Sequence[Sample]
    from_list: bool = False
    notes: tuple[str, ...] = field(default=(), compare=False)
    from_table: bool = False
    is_loose: bool = False
    decoding: Decoding = Decoding()
    is_checked: bool = field(default=False, compare=False)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def labels(self) -> list[str | None]:
        return [sample.label for sample in self.samples]

    def subset(self, rows: Iterable[int]) -> "Domain":
        return replace(self, samples=[self.samples[row] for row in rows])

    def relabelled(self, labels: Iterable[str | None]) -> "Domain":
        pairs = zip(self.samples, labels, strict=True)
        samples = [s if s.label == label else replace(s, label=label) for s, label in pairs]
        return replace(self, samples=samples)

    @classmethod
    def from_dataset(cls, dataset: Any, name: str = "dataset") -> "Domain":
        """Wrap a map-style dataset of images or of (image, label) pairs.

        An image is a PIL image, an array [H, W] or [H, W, C], or a tensor [H, W] or [C, H, W];
        integers, or floats within 0 to 1. Integer labels are named by `dataset.classes`, if any.
        """
        from uda.data.readers.torch_datasets import (  # It imports torch.
            image_of,
            require_repeatable,
            with_our_loader,
        )

        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise UdaError(f"{name} must be a folder, a list file, or a dataset with a length.")
        dataset = with_our_loader(dataset)
        require_repeatable(dataset, name)
        names = getattr(dataset, "classes", None)
        samples = []
        for row in range(len(dataset)):
            item = dataset[row]
            label = item[1] if isinstance(item, tuple | list) and len(item) > 1 else None
            if label is not None and not isinstance(label, str):
                label = str(names[int(label)] if names and int(label) >= 0 else int(label))
            samples.append(Sample(f"{name}[{row}]", label, partial(image_of, dataset, row)))
        return cls(name, samples, from_list=True)


@dataclass(frozen=True)
class Task:
    """Named splits, as a dataset loader returns them. Only the target is always there.

    `target_test` is scored on but never adapted on. `target_labelled` is trained on but never
    scored, as is `target_further`, by a student. `classes` are the model's, in its order; a run
    works them out, and whether it `has_unknown` as the last. `name` replaces the one that the task
    was asked for by.
    """

    source: Domain | None
    target: Domain
    target_test: Domain | None = None
    target_labelled: Domain | None = None
    classes: Sequence[str] | None = None
    name: str | None = None
    has_unknown: bool = False
    target_further: Domain | None = None

    @property
    def splits(self) -> dict[str, Domain]:
        return {name: split for name, split in vars(self).items() if isinstance(split, Domain)}
