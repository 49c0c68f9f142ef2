"""What a training step receives.

Under DDP, `images` is this rank's share, while `labels` and `indices` cover the batch of all
ranks: `Method.embed` gathers the shares, so that heads and losses see the whole batch.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from uda.data.inputs import Inputs, Pixels
from uda.data.sampling import rows_at
from uda.data.transforms import Crop, draw_windows
from uda.functional.schedules import derive_seed


class SourceBatch(NamedTuple):
    images: Tensor
    labels: Tensor


class TargetBatch(NamedTuple):
    images: Tensor
    indices: Tensor


class PairedBatch(NamedTuple):
    source: SourceBatch
    target: TargetBatch


class StoredBatch(NamedTuple):
    """A batch as it travels to the device: uint8 images with their crops, or features."""

    source: Tensor
    source_windows: Tensor | None
    labels: Tensor
    target: Tensor
    target_windows: Tensor | None
    indices: Tensor


@dataclass
class StepBatches(Dataset[StoredBatch]):
    """Item i is this rank's share of step i."""

    source: Inputs
    labels: Tensor
    target: Inputs
    batch_size: int
    crop: Crop
    flip: bool
    seed: int
    rank: int = 0
    ranks: int = 1

    def __getitem__(self, step: int) -> StoredBatch:
        source, source_windows, rows = self._draw(self.source, "source", step)
        target, target_windows, indices = self._draw(self.target, "target", step)
        labels = self.labels.index_select(0, rows)
        return StoredBatch(source, source_windows, labels, target, target_windows, indices)

    def _draw(self, inputs: Inputs, name: str, step: int) -> tuple[Tensor, Tensor | None, Tensor]:
        rows = rows_at(step, self.batch_size, len(inputs), self.seed, name)
        share = self.batch_size // self.ranks
        own = slice(self.rank * share, (self.rank + 1) * share)
        windows = None
        if isinstance(inputs, Pixels) and (self.flip or self.crop in ("random", "resized")):
            # Drawn for the whole batch, so that an image's crop does not depend on the devices.
            rng = np.random.default_rng(derive_seed(self.seed, "crop", name, step))
            windows = draw_windows(len(rows), inputs.preprocessing, self.crop, self.flip, rng)[own]
        return inputs.read(rows[own]), windows, torch.from_numpy(rows)
