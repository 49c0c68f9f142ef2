"""A student as a learner: what its teacher says of each image, and what was traded."""

import math
import statistics
import timeit
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda.data import Domain, PairedDataModule
from uda.data.batches.splits import class_numbers
from uda.errors import UdaError
from uda.functional.schedules import derive_seed
from uda.functional.statistics import class_statistics
from uda.inference.load import load
from uda.messages import log
from uda.networks.running import evaluation_mode
from uda.runs.fitted import Fitted
from uda.runs.folder import Begun
from uda.runs.job import Job
from uda.runs.studying import logits_of
from uda.runs.training.learner import Training

SHOWN_PER_ROOT = 1000  # Of n images, it is shown this many times √n.
FEW_IMAGES = 1000


class Distilling(Training):
    doing = "Distilling"
    method: Any

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        settings = job.settings
        self.teacher = load(
            settings.teacher or "", device=job.placement.device, trust=settings.trusted
        )

    def data(self, begun: Begun | None = None, **more: Any) -> PairedDataModule:
        job, lessons = self.job, self.job.lessons
        if not lessons:
            raise UdaError("There is no image to learn from. Give more with images=DIR.")
        if (count := sum(label is None for label in lessons.labels)) < FEW_IMAGES:
            log.warning(
                f"With {count:,} unlabelled images, this model may end far below its teacher. Give "
                f"it {FEW_IMAGES:,} or more with images=DIR, and measure it before you use it."
            )
        features, probabilities = self._teachers(lessons)
        labels = class_numbers(lessons, job.classes)
        probabilities[labels >= 0] = F.one_hot(labels[labels >= 0], len(job.classes)).float()
        torch.manual_seed(derive_seed(job.settings.seed, "teacher"))
        self.method.learn_from(probabilities, features)
        length, dataset = job.settings.trainer, job.settings.dataset
        steps = SHOWN_PER_ROOT * len(lessons) ** 0.5 / self.batch_size
        epoch = dataset.steps_per_epoch or math.ceil(steps / (length.max_epochs or 1))
        steps = length.max_steps or epoch * (length.max_epochs or 1)
        log.info(
            f"It learns from {len(lessons):,} images in {steps:,} steps, and so sees each about "
            f"{steps * self.batch_size / len(lessons):,.0f} times."
        )
        drawn = lessons, _rare_ones_repeated(probabilities)
        return super().data(begun, steps_per_epoch=epoch, drawn=drawn)

    def fit(self, begun: Begun | None, loggers: Sequence[Any]) -> Fitted:
        fitted, job = super().fit(begun, loggers), self.job
        target, agreement = fitted.outputs_for("target"), None
        predicted, unit = target.logits.argmax(dim=1), F.normalize(target.features)
        # By these the model tells images that are unlike its own.
        fitted.statistics = {"member 0": class_statistics(unit, predicted, len(job.classes))}
        if len(rows := job.set_aside):
            theirs = self._teachers(job.ordered.target.subset(rows.tolist()))[1].argmax(dim=1)
            agreement = float((theirs == predicted[rows]).double().mean())
        student = self.method.backbone, self.method.preprocessing.size
        fitted.traded = {"agreement": agreement, "images": len(rows), "student": _cost(*student)}
        fitted.traded["teacher"] = _cost(self.teacher.backbone, self.teacher.preprocessing.size)
        return fitted

    def _precision(self, begun: Begun | None) -> str:
        """On a CPU, a small network's depthwise convolutions are slower in bf16."""
        is_ours = self.job.settings.trainer.precision == "auto"
        on_cpu = self.job.placement.accelerator == "cpu"
        return "32-true" if is_ours and on_cpu else super()._precision(begun)

    def _teachers(self, images: Domain) -> tuple[Tensor, Tensor]:
        """Features [n, d], through the cache, and probabilities [n, K]."""
        embedder = self.teacher.embedder(self.job.settings.cache, self.job.settings.cache_limit_gb)
        embedder.prepare(images.samples)
        features = embedder(images.samples).features
        return features, logits_of(self.teacher, features, self.job.classes).softmax(dim=1)


def _rare_ones_repeated(probabilities: Tensor) -> np.ndarray:
    """Rows, such that a class is drawn by about the root of its size."""
    classes = probabilities.argmax(dim=1)
    sizes = classes.bincount()
    return torch.repeat_interleave((sizes.max() / sizes[classes]).sqrt().round().long()).numpy()


@torch.no_grad()
def _cost(backbone: nn.Module, size: int) -> dict[str, float]:
    """In float32, for one image at a time."""
    image = torch.zeros(1, 3, size, size, device=next(backbone.parameters(), torch.empty(0)).device)
    with evaluation_mode(backbone):
        times = timeit.repeat(lambda: backbone(image).cpu(), number=1, repeat=5)
    size = sum(tensor.nbytes for tensor in backbone.state_dict().values())
    return {"megabytes": size / 1e6, "milliseconds": 1000 * statistics.median(times)}
