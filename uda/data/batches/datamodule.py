"""One DataModule for any pair of domains."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from lightning import LightningDataModule

from uda.choices import Crop
from uda.data.batches.augmentation import NOT_ON_FEATURES, Augmentation
from uda.data.batches.batch import (
    Feed,
    LabelledBatch,
    PairedBatch,
    SourceBatch,
    StepBatches,
    Stored,
    Stream,
    TargetBatch,
    Views,
)
from uda.data.batches.inputs import Features, Inputs, Pixels
from uda.data.batches.loader import InOrder, StepLoader
from uda.data.batches.sampler import StepSampler, balanced
from uda.data.batches.splits import Split, class_numbers, held_apart
from uda.data.batches.transforms import Preprocessing
from uda.data.checks import check_images
from uda.data.domain import Domain, Sample, Task
from uda.data.labels.classes import class_names
from uda.data.readers.feature_files import feature_width, stacked
from uda.errors import UdaError
from uda.functional.distributed import world
from uda.functional.schedules import chosen_seed
from uda.messages import log
from uda.storage.cache_space import CacheSpace

# By this batch, training has taken the GPU memory that it needs. Images get a share of the rest.
SETTLED_BATCH, KEPT_SHARE = 4, 0.25


class PairedDataModule(LightningDataModule):
    """Full batches of `batch_size` images from each domain, however unequal their sizes.

    An epoch is `steps_per_epoch` steps, by default one pass over the `epoch_over` domain.
    With feature files, or `features` such as an `Embedder`, batches hold features in place of
    images. Otherwise images are decoded once into `cache_dir`, or at every use if there is none.
    `splits` holds `target`, and whichever of `source`, `source_validation`, `target_test` and
    `target_labelled` exist. `streams` says which are served, with the views of each image; a
    method sets it. `classes` are by default the source's; `has_unknown` says that the last is for
    images of no other. `augment`, such as a torchvision v2 transform, is drawn afresh for each
    training image at each step, before the crop and flip. `balance` draws the source's classes
    equally often. `drawn` are images that take the target's place in training, and the rows of them
    to draw.

    `validate` takes the hold-out and `test` the test set, and either the target if there is none.
    `predict` takes the target. `seed` is by default that of `seed_everything`.
    """

    def __init__(
        self,
        source: Domain | None,
        target: Domain,
        *,
        target_test: Domain | None = None,
        target_labelled: Domain | None = None,
        classes: Sequence[str] | None = None,
        has_unknown: bool = False,
        batch_size: int = 32,
        steps_per_epoch: int | None = None,
        epoch_over: Literal["larger", "smaller"] = "larger",
        preprocessing: Preprocessing = Preprocessing(),
        crop: Crop = "random",
        flip: bool = True,
        augment: Augmentation | None = None,
        holdout: float = 0.0,
        balance: bool = False,
        drawn: tuple[Domain, np.ndarray] | None = None,
        seed: int | None = None,
        features: Callable[[Sequence[Sample]], Inputs] | None = None,
        cache_dir: Path | None = None,
        cache_limit_gb: float = 50.0,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        if batch_size < 2:
            raise UdaError("dataset.batch_size must be at least 2, for batch norm to have a batch.")
        if augment and features:
            raise UdaError(NOT_ON_FEATURES)
        if not (names := classes or (source and class_names(source))):
            raise UdaError("With no source, the classes must be given.")
        self.classes, self.has_unknown = list(names), has_unknown
        task, seed = Task(source, target, target_test, target_labelled), chosen_seed(seed)
        if not (features or target.is_checked):
            task = check_images(task, cache_dir and Path(cache_dir), decoding=target.decoding)
        self.feature_width = 0 if features else feature_width(task)
        self.decoding = task.target.decoding
        self._loader: StepLoader | None = None
        self._served = 0
        self.streams: Mapping[Stream, Views] = {"source": 1, "target": 1}
        self.batch_size, self.seed, self.num_workers = batch_size, seed, num_workers
        self.preprocessing, self.crop, self.flip = preprocessing, crop, flip
        self.augment = augment

        space = CacheSpace(cache_dir, cache_limit_gb) if cache_dir else None

        def split(domain: Domain) -> Split:
            inputs: Inputs
            if features:
                inputs = features(domain.samples)
            elif self.feature_width:
                inputs = Features(torch.from_numpy(stacked(domain.samples)))
            else:
                inputs = Pixels(domain.samples, preprocessing)
                if space:
                    inputs.cache(space)
            return Split(domain, inputs, class_numbers(domain, self.classes))

        domains = task.splits
        if source := task.source:
            domains["source"], domains["source_validation"] = held_apart(
                source, self.classes, holdout, seed
            )
        self.splits = {name: split(domain) for name, domain in domains.items() if domain}
        self._drawn = {"target": split(drawn[0])} if drawn else {}
        self._repeated = {"target": drawn[1]} if drawn else {}
        if balance and source:
            self._repeated["source"] = balanced(self.splits["source"].labels.numpy())
        sizes = len(domains.get("source", target)), len(target)
        images = max(sizes) if epoch_over == "larger" else min(sizes)
        self._epoch = self.steps_per_epoch = steps_per_epoch or math.ceil(images / batch_size)

    def setup(self, stage: str) -> None:
        if stage == "fit" and (trainer := self.trainer):
            limit, per_step = trainer.limit_train_batches, trainer.accumulate_grad_batches
            self.steps_per_epoch = self.steps_within(limit, per_step)

    def steps_within(self, limit: float, per_step: int) -> int:
        """An epoch's steps under Lightning's `limit_train_batches`, a count or a share."""
        batches = self._epoch * per_step
        batches = min(batches, limit if isinstance(limit, int) else int(limit * batches))
        if not batches or batches % per_step:
            raise UdaError(
                f"limit_train_batches={limit} leaves {batches} batches an epoch, and a step takes "
                f"{per_step}. Choose a multiple of that."
            )
        return batches // per_step

    def val_dataloader(self) -> InOrder:
        return self._in_order("source_validation")

    def test_dataloader(self) -> InOrder:
        return self._in_order("target_test")

    def predict_dataloader(self) -> InOrder:
        return self._in_order("target")

    def _in_order(self, name: str) -> InOrder:
        return InOrder(self.splits.get(name) or self.splits["target"], self.batch_size)

    def train_dataloader(self) -> Iterable[dict[Stream, Stored]]:
        rank, ranks = world()
        batch_size = math.ceil(self.batch_size / ranks) * ranks
        if batch_size != self.batch_size:
            log.warning(
                f"The batch is rounded up to {batch_size}, to divide among {ranks} devices."
            )
        feeds = {
            name: self._feed(name, views)
            for name, views in self.streams.items()
            if name in self.splits or name != "target_labelled"
        }
        batches = StepBatches(
            feeds, batch_size, self.crop, self.flip, self.seed, rank, ranks, self.augment
        )
        trainer = self.trainer
        per_step = trainer.accumulate_grad_batches if trainer else 1
        steps = StepSampler(
            self._epoch * per_step,
            lambda: trainer.global_step * per_step if trainer else 0,
        )
        self._loader, self._served = StepLoader(batches, steps, self.num_workers, self._gpu), 0
        return self._loader

    def teardown(self, stage: str) -> None:
        if self._loader:
            self._loader.close()
        for pixels in self._pixels:
            pixels.release()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def on_after_batch_transfer(
        self, batch: Mapping[Stream, Stored] | SourceBatch, dataloader_idx: int = 0
    ) -> PairedBatch | LabelledBatch | SourceBatch:
        if not isinstance(batch, Mapping):
            return batch

        def finish(name: Stream, kind: type) -> Any:
            if name not in batch:
                return None
            inputs, (stored, windows, answers, distorted) = (
                self._served_splits[name].inputs,
                batch[name],
            )
            if windows is None or not isinstance(inputs, Pixels):
                return kind(inputs.finish(stored), answers)
            views = [
                inputs.finish(distorted.get(view, stored), window)
                for view, window in enumerate(windows)
            ]
            return kind(torch.stack(views) if len(views) > 1 else views[0], answers)

        self._served += 1
        if self._served == SETTLED_BATCH and (gpu := self._gpu):
            self.keep_images_on(gpu, KEPT_SHARE * torch.cuda.mem_get_info(gpu)[0])
        pair = finish("source", SourceBatch), finish("target", TargetBatch)
        labelled = finish("target_labelled", SourceBatch)
        return LabelledBatch(*pair, labelled) if labelled else PairedBatch(*pair)

    def keep_images_on(self, device: torch.device, room: float) -> None:
        """Each split that fits in what is left of `room` bytes, until training ends."""
        for pixels in self._pixels:
            if pixels.size_in_bytes <= room:
                pixels.keep_on(device)
                room -= pixels.size_in_bytes

    @property
    def _served_splits(self) -> dict[str, Split]:
        return self.splits | self._drawn

    @property
    def _pixels(self) -> list[Pixels]:
        """The target comes first, since every epoch also passes over it."""
        names = sorted(self.splits, key=lambda name: name != "target")
        every = (self._served_splits[name].inputs for name in names)
        return [inputs for inputs in every if isinstance(inputs, Pixels)]

    @property
    def _gpu(self) -> torch.device | None:
        device = self.trainer.strategy.root_device if self.trainer else None
        return device if device and device.type == "cuda" else None

    def _feed(self, name: Stream, views: Views) -> Feed:
        if name not in self.splits:
            raise UdaError(
                f"This method reads {name} images, and there are none. Set dataset.{name}."
            )
        _, inputs, labels = self._served_splits[name]
        kinds = ["weak"] * views if isinstance(views, int) else list(views)
        if kinds != ["weak"] and not isinstance(inputs, Pixels):
            raise UdaError(
                f"This method needs {len(kinds)} views of an image, and cached features hold one. "
                "Set backbone.cache_features=false."
            )
        answers = torch.arange(len(inputs)) if name == "target" else labels
        return Feed(inputs, answers, kinds, self._repeated.get(name))
