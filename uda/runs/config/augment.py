"""From `dataset.augment` to the transform that it names."""

from collections.abc import Callable, Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from uda.errors import UdaError


def build_augmentation(config: Mapping[str, Any]) -> Callable[[Any], Any]:
    try:
        transform = instantiate(dict(config), _convert_="all")
    except InstantiationException as error:
        raise UdaError(f"Cannot build dataset.augment: {error.__cause__ or error}") from error
    if not callable(transform):
        raise UdaError(
            "dataset.augment needs a _target_, such as torchvision.transforms.v2.RandAugment."
        )
    return transform
