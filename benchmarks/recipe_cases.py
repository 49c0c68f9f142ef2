"""The pairs of domains on which the recipe is measured, and their features."""

import csv
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from uda.answers.lineage import Lineage
from uda.answers.plan import set_aside
from uda.data import Preprocessing, Sample, read_domain
from uda.features.class_names import name_features
from uda.features.embedder import Embedder
from uda.features.views import View
from uda.networks import Backbone
from uda.networks.backbones.engines import native_embeddings
from uda.recipe.given import Given, Member
from uda.storage.cache_space import CacheSpace, default_cache_dir


class Network(NamedTuple):
    library: str
    name: str
    size: int
    saved: bool = True


DINO = Network("huggingface", "facebook/dinov2-small", 224)
SIGLIP = Network("huggingface", "google/siglip-base-patch16-224", 224)
COMMITTEES = {
    "best": (DINO._replace(size=140), SIGLIP),
    "full": (DINO, SIGLIP),
    "small": (DINO._replace(size=140), SIGLIP._replace(size=176)),
    "quick": (DINO, Network("timm", "resnet18.a1_in1k", 160, saved=False)),
}
WEAK = (
    Network("timm", "resnet18.a1_in1k", 96),
    Network("timm", "resnet18.a1_in1k", 160, saved=False),
)

KINDS = {
    "aerial": ("ucm", "rsscn7"),
    "cells": ("tecom", "cellavision"),
    "field/apple_leaves": ("plantvillage", "plantdoc"),
    "field/cracks": ("concrete", "brick"),
    "field/flowers": ("flickr", "oxford"),
    "field/hand_signs": ("ankara", "massey"),
    "field/steel": ("neu", "xsdd"),
}
OFFICE_DOMAINS = ("amazon", "webcam", "dslr")


class Case(NamedTuple):
    """The target may be cut down to `classes` classes, or be given one of `STYLES`."""

    source: str
    target: str
    classes: int | None = None
    style: str | None = None

    def __str__(self) -> str:
        return " ".join(str(part) for part in self if part)


OPEN = [Case(*pair) for a, b in KINDS.values() for pair in ((a, b), (b, a))]
OFFICE = [Case(a, b) for a in OFFICE_DOMAINS for b in OFFICE_DOMAINS if a != b]
FEW_CLASSES = [
    case._replace(classes=count)
    for case in (Case("dslr", "amazon"), Case("amazon", "webcam"), *OPEN[:2])
    for count in (1, 2, 3)
]
DEGRADED = [
    Case(source, target, style=style)
    for source, target, styles in (
        ("dslr", "webcam", "blur6 blur12 noise110 noise200 24px 14px"),
        ("ucm", "rsscn7", "blur3 noise50 24px"),
        ("rsscn7", "ucm", "blur6 noise100 48px"),
    )
    for style in styles.split()
]
# Every open domain, pointed at every open domain of another kind.
FOREIGN = [
    Case(source, target)
    for kind in KINDS.values()
    for source in kind
    for target, *_ in OPEN
    if target not in kind
]


def _blur(radius: float, image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius))


def _noise(deviation: float, image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    noise = np.random.default_rng(int(pixels.sum())).normal(0, deviation, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


STYLES: dict[str, Callable[[Image.Image], Image.Image]] = {
    **{f"blur{radius}": partial(_blur, radius) for radius in (3, 6, 12)},
    **{f"noise{deviation}": partial(_noise, deviation) for deviation in (50, 100, 110, 200)},
    **{f"{side}px": partial(Image.Image.resize, size=(side, side)) for side in (14, 24, 48)},
}
DEGRADED_IMAGES = 110


@cache
def _backbone(member: Network) -> Backbone:
    backbone = Backbone.create(member.library, member.name, frozen=True, image_size=member.size)
    backbone.embed_in(native_embeddings(torch.device("cpu"))[0])
    return backbone


def features(committee: Sequence[Network], samples: Sequence[Sample]) -> tuple[Tensor, ...]:
    """From the cache that `uda adapt` uses, whose saved members shrink one square."""
    views, shared = [], max(member.size for member in committee if member.saved)
    for member in committee:
        backbone, side = _backbone(member), shared if member.saved else member.size
        whole = Preprocessing(side, side, backbone.mean, backbone.std)
        views.append(View(backbone, whole, member.size if member.size != side else None))
    return tuple(Embedder(views, CacheSpace(default_cache_dir())).by_view(samples))


def text_features(member: Network, classes: Sequence[str]) -> Tensor:
    return name_features(_backbone(member), classes, None, CacheSpace(default_cache_dir()))


class Images(NamedTuple):
    """The class name of each image, and each member's features."""

    labels: np.ndarray
    features: tuple[Tensor, ...]

    def only(self, rows: np.ndarray) -> "Images":
        return Images(self.labels[rows], tuple(own[rows] for own in self.features))

    def of(self, classes: Sequence[str]) -> "Images":
        return self.only(np.isin(self.labels, classes))


class Data(NamedTuple):
    """`root` holds aerial, cells, clothes, field and office31. Degraded copies go to `scratch`."""

    root: Path
    scratch: Path
    committee: tuple[Network, ...]

    @cache  # noqa: B019
    def images(self, domain: str, style: str | None = None) -> Images:
        kind = next((kind for kind, names in KINDS.items() if domain in names), "office31")
        place = "clothes/labels.csv" if domain == "clothes" else f"{kind}/{domain}"
        samples = list(read_domain(self.root / place).samples)
        if kind == "aerial":
            with (self.root / "aerial/classes.csv").open() as file:
                renamed = {row["from"]: row["to"] for row in csv.DictReader(file)}
            labels = [renamed.get(sample.label, sample.label) for sample in samples]
            samples = [s for s, label in zip(samples, labels, strict=True) if label]
            labels = [label for label in labels if label]
        else:
            labels = [sample.label for sample in samples]
        if style:
            folder = self.scratch / f"{domain}_{style}"
            for row in np.random.default_rng(0).permutation(len(samples))[:DEGRADED_IMAGES]:
                (folder / labels[row]).mkdir(parents=True, exist_ok=True)
                image = Image.open(samples[row].path).convert("RGB").resize((256, 256))
                STYLES[style](image).save(folder / labels[row] / f"{row}.png")
            samples = list(read_domain(folder).samples)
            labels = [sample.label for sample in samples]
        return Images(np.array(labels), features(self.committee, samples))

    def pair(self, case: Case) -> tuple[Images, Images]:
        target = self.images(case.target, case.style)
        if case.classes:
            names = np.random.default_rng(case.classes).permutation(np.unique(target.labels))
            target = target.of(names[: case.classes])
        return self.images(case.source), target

    def task(self, source: Images, target: Images, unknown: bool = False) -> tuple[Given, Tensor]:
        """With the target's true classes. One that the source lacks is `unknown`, or else −1."""
        classes = np.unique(source.labels).tolist()

        def numbers(images: Images) -> Tensor:
            other = len(classes) if unknown else -1
            return torch.tensor(
                [classes.index(c) if c in classes else other for c in images.labels]
            )

        parts = zip(target.features, source.features, self.committee, strict=True)
        views = [Member(ours, theirs, saved=member.saved) for ours, theirs, member in parts]
        names = [*classes, "unknown"] if unknown else classes
        aside = set_aside(list(map(str, range(len(target.labels)))), Lineage())
        kept = torch.tensor(list(map(int, aside)))
        return Given(views, names, numbers(source), unknown=unknown, set_aside=kept), numbers(
            target
        )
