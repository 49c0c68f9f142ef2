"""What a training step receives.

Under DDP, `images` is this rank's share, while `labels` and `indices` cover the batch of all
ranks: `Method.embed` gathers the shares, so that heads and losses see the whole batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from uda.choices import Crop
from uda.data.batches.augmentation import Augmentation, augmented
from uda.data.batches.inputs import Inputs, Pixels
from uda.data.batches.sampler import rows_at
from uda.data.batches.transforms import LEAST_AREA, distort, draw_windows
from uda.errors import UdaError
from uda.functional.schedules import derive_seed

Stream = Literal["source", "target", "target_labelled"]
# A number of weak views, which are the dataset's crop and flip, or the kind of each.
Views = int | Sequence[Literal["weak", "strong"]]


class SourceBatch(NamedTuple):
    """`images` is [b, ...], or [views, b, ...] for a method that asks for several views."""

    images: Tensor
    labels: Tensor


class TargetBatch(NamedTuple):
    images: Tensor
    indices: Tensor


class PairedBatch(NamedTuple):
    """A stream that the method does not read is None."""

    source: SourceBatch
    target: TargetBatch


class LabelledBatch(NamedTuple):
    """Takes the place of a `PairedBatch` when some target images come with labels to train on."""

    source: SourceBatch
    target: TargetBatch
    target_labelled: SourceBatch


class Stored(NamedTuple):
    """One stream on its way to the device: stored images with a crop per view, or features.

    A view that is strong or augmented is cropped from its own copy of the images, in `distorted`
    under its number.
    """

    inputs: Tensor
    windows: Tensor | None
    answers: Tensor
    distorted: Mapping[int, Tensor]


class Feed(NamedTuple):
    """`answers` [n] go with the rows drawn: their labels, or for the target their numbers.

    Rows are drawn from `repeated`, if it is given.
    """

    inputs: Inputs
    answers: Tensor
    views: Sequence[str]
    repeated: np.ndarray | None = None


@dataclass
class StepBatches(Dataset[dict[Stream, Stored] | UdaError]):
    """Item i is this rank's share of batch i."""

    feeds: Mapping[Stream, Feed]
    batch_size: int
    crop: Crop
    flip: bool
    seed: int
    rank: int = 0
    ranks: int = 1
    augment: Augmentation | None = None

    def __getitem__(self, step: int) -> dict[Stream, Stored] | UdaError:
        try:
            return {name: self._draw(feed, name, step) for name, feed in self.feeds.items()}
        except UdaError as error:  # Raised in a worker, it would arrive inside a traceback.
            return error

    @property
    def suits_a_thread(self) -> bool:
        """Distorting seeds the process's generators, and a user's dataset may not be shared."""
        return all(
            isinstance(feed.inputs, Pixels)
            and not self._distorts(feed)
            and not any(sample.load for sample in feed.inputs.samples)
            for feed in self.feeds.values()
        )

    def _distorts(self, feed: Feed) -> bool:
        return bool(self.augment) or "strong" in feed.views

    def _draw(self, feed: Feed, name: str, step: int) -> Stored:
        size = len(feed.inputs if feed.repeated is None else feed.repeated)
        rows = rows_at(step, self.batch_size, size, self.seed, name)
        rows = rows if feed.repeated is None else feed.repeated[rows]
        share = self.batch_size // self.ranks
        own = slice(self.rank * share, (self.rank + 1) * share)
        varies = self.flip or self.crop in ("random", *LEAST_AREA) or list(feed.views) != ["weak"]
        windows = None
        if isinstance(feed.inputs, Pixels) and (varies or self.augment):
            # Drawn for the whole batch, so that an image's crop does not depend on the devices.
            rng = np.random.default_rng(derive_seed(self.seed, "crop", name, step))
            how = len(rows), feed.inputs.preprocessing, self.crop, self.flip, rng
            windows = torch.stack([draw_windows(*how)[own] for _ in feed.views])
        answers = feed.answers.index_select(0, torch.from_numpy(rows))
        if not (isinstance(feed.inputs, Pixels) and self._distorts(feed)):
            return Stored(feed.inputs.read(rows[own]), windows, answers, {})
        inputs, distorted = feed.inputs.squares(rows[own]), {}
        places = range(len(rows))[own]
        for view, kind in enumerate(feed.views):
            if self.augment:
                seeds = [derive_seed(self.seed, "augment", name, step, view, row) for row in places]
                distorted[view] = augmented(inputs, self.augment, seeds)
            if kind == "strong":
                seeds = [derive_seed(self.seed, name, step, view, row) for row in places]
                squares = distorted.get(view, inputs)
                distorted[view] = torch.stack(list(map(distort, squares, seeds)))
        return Stored(inputs, windows, answers, distorted)
