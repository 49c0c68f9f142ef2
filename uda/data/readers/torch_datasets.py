"""The items of a torch dataset, as images that are read like any file."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets.folder import DatasetFolder, default_loader, pil_loader

from uda.data.images.formats import Source, open_image
from uda.errors import UdaError

ROWS_READ_AGAIN, REPEATS = 8, 8


def require_repeatable(dataset: Any, name: str) -> None:
    """Images are hashed and cached, so a random transform would be drawn only once."""
    for row in range(min(len(dataset), ROWS_READ_AGAIN)):
        draws = []
        with suppress(Exception):  # An unreadable item is reported with the others, later.
            draws = [np.array(image_of(dataset, row)) for _ in range(REPEATS)]
        if not all(np.array_equal(draws[0], draw) for draw in draws[1:]):
            raise UdaError(
                f"{name}[{row}] is another image each time that it is read. Take the random "
                "transform out of the dataset. To train with it, give it as dataset.augment, "
                "which is drawn afresh at each step."
            )


def with_our_loader(dataset: Any) -> Any:
    """A copy without torchvision's loader, which clips deep pixels and ignores transparency."""
    if isinstance(dataset, Subset):
        dataset = copy.copy(dataset)
        dataset.dataset = with_our_loader(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        dataset = copy.copy(dataset)
        dataset.datasets = list(map(with_our_loader, dataset.datasets))
    elif any(getattr(dataset, "loader", None) is known for known in (default_loader, pil_loader)):
        dataset = copy.copy(dataset)
        only_loads = type(dataset).__getitem__ is DatasetFolder.__getitem__
        dataset.loader = str if only_loads and dataset.transform is None else open_image
    return dataset


def image_of(dataset: Any, row: int) -> Source:
    item = dataset[row]
    image = item[0] if isinstance(item, tuple | list) else item
    if isinstance(image, Image.Image | str | Path):
        return image
    if isinstance(image, np.ndarray):
        pixels = image
    else:
        pixels = torch.as_tensor(image).numpy(force=True)
        pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 else pixels
    if pixels.ndim not in (2, 3):
        raise ValueError(f"an image has two or three axes, and this has {pixels.ndim}")
    if pixels.dtype.kind in "fb":
        if pixels.min() < 0 or pixels.max() > 1:
            raise ValueError("floats must lie within 0 to 1; leave normalising to uda")
        pixels = np.rint(pixels * 255).astype(np.uint8)
    return np.atleast_3d(pixels)
