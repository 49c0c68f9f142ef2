"""A user's own random transform, drawn as a function of the seed, the step and the row."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from uda.errors import UdaError

# From a uint8 image [3, s, s] to one of uint8, or of floats within 0 to 1.
Augmentation = Callable[[Tensor], Tensor]

NOT_ON_FEATURES = (
    "dataset.augment changes images at every step, and cached features are computed once. "
    "Set backbone.cache_features=false, or leave dataset.augment out."
)


def augmented(squares: Tensor, transform: Augmentation, seeds: Sequence[int]) -> Tensor:
    """Each image under its own seed: uint8 [b, s, s, 3] → the same."""
    results = torch.empty_like(squares)
    with isolate_rng(include_cuda=False):
        for square, result, seed in zip(squares, results, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed % 2**32)
            random.seed(seed)
            try:
                image = _as_bytes(transform(square.permute(2, 0, 1).clone()), len(square))
                result.copy_(image.permute(1, 2, 0))
            except Exception as error:  # A transform fails in as many ways as code can be written.
                raise UdaError(
                    f"dataset.augment failed on a uint8 image of shape [3, {len(square)}, "
                    f"{len(square)}]: {error}"
                ) from error
    return results


def _as_bytes(image: Any, side: int) -> Tensor:
    from torchvision.transforms.v2.functional import resize, to_image

    image = to_image(image).as_subclass(Tensor)
    if image.is_floating_point():
        # Interpolation may overshoot a little. Normalising goes much further.
        if not (image.min() >= -0.1 and image.max() <= 1.1):
            raise ValueError("floats must lie within 0 to 1; leave normalising to uda")
        image = image.mul(255).round_().clamp_(0, 255).byte()
    return resize(image, [side, side])
