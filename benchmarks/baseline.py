"""The field's usual loop, written plainly: what the speed figures are ratios against.

It shares uda's networks, and nothing else: float32, the default memory layout, per-image PIL
transforms, Python loops over classes, and an SVD with d × d projectors.
"""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

from uda.networks import Outputs, bottleneck_head, plain_discriminator
from uda.networks.discriminators import spherical_discriminator
from uda.networks.heads import manifold_head, spherical_head


def image_batches(folder: Path, batch_size: int, workers: int) -> Iterator[list[Tensor]]:
    transform = transforms.Compose(
        [
            transforms.Resize((256, 256)),
            transforms.RandomCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    loader = DataLoader(
        datasets.ImageFolder(folder, transform),
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=torch.cuda.is_available(),
        # Within a spawned process, workers would be spawned too, and take minutes to start.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


def grassmann_distance(source: Tensor, target: Tensor) -> Tensor:
    def projector(batch: Tensor) -> Tensor:
        basis = torch.linalg.svd((batch - batch.mean(dim=0)).T, full_matrices=False).U[:, :-1]
        return basis @ basis.T

    return (projector(source) - projector(target)).square().sum() / source.shape[1] ** 2


def inter_class_loss(features: Tensor, labels: Tensor, anchor_mean: Tensor) -> Tensor:
    means = [features[labels == k].mean(dim=0) - anchor_mean for k in labels.unique().tolist()]
    directions = F.normalize(torch.stack(means), dim=1)
    return (directions @ directions.T).triu(1).sum() / max(math.comb(len(means), 2), 1)


def fit_mixture(distances: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """The trust in each row, with uda's start, cap and stopping rule. NumPy suits small arrays."""
    trust = np.zeros_like(distances)
    for k in range(classes):
        rows = labels == k
        squares = distances[rows] ** 2
        pi, variance, delta, gamma = 0.5, squares.mean(), distances[rows].max(), 0.0
        for _ in range(100):
            right = pi * np.exp(-squares / (2 * variance)) / math.sqrt(2 * math.pi * variance)
            previous, gamma = gamma, right / (right + (1 - pi) / (2 * delta))
            mass = gamma.sum()
            pi, variance = min(mass / len(gamma), 0.5), (gamma * squares).sum() / mass
            delta = math.sqrt(3 * ((1 - gamma) * squares).sum() / ((1 - pi) * mass))
            if np.abs(gamma - previous).max() <= 1e-5:
                break
        trust[rows] = gamma
    return trust


class Loop(nn.Module):
    """ResNet-50 and one method. Pseudo-labels and anchors are stand-ins that cost the same."""

    def __init__(self, method: str, classes: int) -> None:
        super().__init__()
        self.method, self.classes, self.backbone = method, classes, models.resnet50()
        self.backbone.fc = nn.Identity()
        if method == "rsda":
            self.head = spherical_head(2048, classes, 10.0)
            self.discriminator = spherical_discriminator(10.0, 0.5)
        elif method == "drmea":
            self.head = manifold_head(2048, classes, 1024, 512)
        else:
            self.head = bottleneck_head(2048, classes)
            self.discriminator = plain_discriminator()

    def stepper(self, folders: Sequence[Path], batch_size: int, device: str) -> Callable[[], None]:
        self.to(device)
        torch.backends.cudnn.benchmark = True
        # On a CPU the network keeps every core busy, and workers would only compete with it.
        workers = 0 if device == "cpu" else max(torch.get_num_threads() // 2, 1)
        source, target = (image_batches(folder, batch_size, workers) for folder in folders)
        optimizer = (
            torch.optim.Adam(self.parameters(), 2e-4, weight_decay=0.01)
            if self.method == "drmea"
            else torch.optim.SGD(self.parameters(), 1e-3, 0.9, weight_decay=1e-3, nesterov=True)
        )

        def step() -> None:
            images, labels = (part.to(device) for part in next(source))
            others = None if self.method == "source_only" else next(target)[0].to(device)
            optimizer.zero_grad()
            loss = self.loss(images, labels, others)
            loss.backward()
            optimizer.step()
            loss.item()

        return step

    def forward(self, images: Tensor) -> Outputs:
        return self.head(self.backbone(images))

    def loss(self, images: Tensor, labels: Tensor, others: Tensor | None) -> Tensor:
        if others is None:
            return F.cross_entropy(self(images).logits, labels)
        if self.method == "dann":
            both = self(torch.cat([images, others]))
            return F.cross_entropy(both.logits[: len(labels)], labels) + self._domain(both.features)
        source, target = self(images), self(others)
        loss, p = F.cross_entropy(source.logits, labels), target.logits.softmax(dim=1)
        if self.method == "rsda":
            loss = loss + self._domain(torch.cat([source.features, target.features]))
            return loss + (1 - p[:, 0]).mean() - (p * (p + 1e-8).log()).sum(dim=1).mean()
        top = p.max(dim=1)
        for s, t in zip(source.layers, target.layers, strict=True):
            anchors = torch.stack([s[labels == k].sum(dim=0) for k in range(self.classes)]).detach()
            intra = -(top.values * F.cosine_similarity(t, anchors[top.indices])).mean()
            loss = loss + 10 * (inter_class_loss(s, labels, anchors.mean(dim=0)) + intra)
            loss = loss + 5000 * grassmann_distance(s, t)
        return loss

    def _domain(self, features: Tensor) -> Tensor:
        is_source = torch.arange(len(features), device=features.device) < len(features) // 2
        logits = self.discriminator(features, 0.5)
        return F.binary_cross_entropy_with_logits(logits, is_source.float())


def take_step(*loop: Any) -> None:
    """One more step of the loop that these arguments of `_stepper` name."""
    _stepper(*loop)()


@functools.cache
def _stepper(
    method: str, classes: int, folders: tuple[Path, ...], batch_size: int, device: str
) -> Callable[[], None]:
    return Loop(method, classes).stepper(folders, batch_size, device)
