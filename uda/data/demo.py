"""A built-in task with a synthetic shift, which needs no download."""

import numpy as np
from PIL import Image

from uda.data.domain import Domain, Task

SIDE = 16
DIGIT_SHARE = 0.45


def demo() -> Task:
    """Half of scikit-learn's handwritten digits → the other half, blended with photographs.

    The digits are those of Alpaydin and Kaynak (UCI, 1998); the two photographs are scikit-learn's.
    """
    from sklearn.datasets import load_digits, load_sample_images

    digits, rng = load_digits(), np.random.default_rng(0)
    photographs = load_sample_images().images
    images = [_enlarged(image) for image in digits.images]
    pairs = list(zip(images, map(int, digits.target), strict=True))
    shuffled = [pairs[row] for row in rng.permutation(len(pairs))]
    blended = [(_blend(image, photographs, rng), label) for image, label in shuffled[1::2]]
    return Task(
        Domain.from_dataset(shuffled[::2], "digits"), Domain.from_dataset(blended, "blended")
    )


def _enlarged(digit: np.ndarray) -> Image.Image:
    image = Image.fromarray((digit * 255 / 16).astype(np.uint8))
    return image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB")


def _blend(
    digit: Image.Image, photographs: list[np.ndarray], rng: np.random.Generator
) -> Image.Image:
    photograph = photographs[rng.integers(len(photographs))]
    top, left = (rng.integers(extent - SIDE) for extent in photograph.shape[:2])
    patch = photograph[top : top + SIDE, left : left + SIDE]
    return Image.blend(Image.fromarray(patch), digit, DIGIT_SHARE)
