"""From a decoded image to the network's input: one resize by Pillow, the rest on whole batches."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from uda.choices import Crop

GREY, MAX_MAGNITUDE = 127, 30
LEAST_AREA = {"resized": 0.08, "zoomed": 0.35}
# Apple's GPUs have no `border`. Windows stay inside the image, where the two agree.
PADDING = {"mps": "reflection"}


@dataclass(frozen=True)
class Preprocessing:
    """Resize to a `resize` square, take the central `size` square, then (x/255 − mean)/std."""

    size: int = 224
    resize: int = 256
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    @classmethod
    def for_crop(
        cls, size: int, crop: Crop, mean: tuple[float, ...], std: tuple[float, ...]
    ) -> "Preprocessing":
        return cls(
            size, size if crop in ("whole", "zoomed") else round(size * 256 / 224), mean, std
        )

    def square(self, image: Image.Image) -> np.ndarray:
        """An RGB image as uint8 [resize, resize, 3]."""
        return np.asarray(image.resize((self.resize, self.resize), Image.Resampling.BILINEAR))

    def __call__(self, squares: Tensor) -> Tensor:
        """uint8 [b, resize, resize, 3] → float [b, 3, size, size]."""
        start = (self.resize - self.size) // 2
        crops = squares[:, start : start + self.size, start : start + self.size]
        return self.normalise_(crops.permute(0, 3, 1, 2).float())

    def normalise_(self, pixels: Tensor) -> Tensor:
        for channel, (mean, std) in enumerate(zip(self.mean, self.std, strict=True)):
            # Python scalars, because copying constants to a GPU would make it wait.
            pixels[:, channel].sub_(255 * mean).div_(255 * std)
        return pixels


def draw_windows(
    count: int, preprocessing: Preprocessing, crop: Crop, flip: bool, rng: np.random.Generator
) -> Tensor:
    """Random crops as affine maps [count, 2, 3] from output to input, both spanning −1 to 1."""
    side, size = preprocessing.resize, preprocessing.size
    extent = np.full((count, 2), float(size))
    if crop in LEAST_AREA:
        area = rng.uniform(LEAST_AREA[crop], 1, (count, 1)) * side**2
        aspect = np.exp(rng.uniform(-1, 1, (count, 1)) * math.log(4 / 3))
        extent = np.sqrt(area * aspect ** np.array([1, -1])).round().clip(1, side)
    slack = side - extent
    corner = slack // 2 if crop == "center" else np.floor(rng.random((count, 2)) * (slack + 1))
    windows = np.zeros((count, 2, 3), np.float32)
    windows[:, [0, 1], [0, 1]] = extent / side
    windows[:, :, 2] = (2 * corner + extent) / side - 1
    if flip:
        windows[:, 0, 0] *= rng.choice([-1, 1], count)
    return torch.from_numpy(windows)


def distort(square: Tensor, seed: int) -> Tensor:
    """RandAugment's two operations at a random strength, then a grey patch: uint8 [s, s, 3]."""
    from torchvision.transforms.v2 import RandAugment

    rng, side = np.random.default_rng(seed), len(square)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        operations = RandAugment(magnitude=int(rng.integers(MAX_MAGNITUDE + 1)), fill=GREY)
        distorted = operations(square.permute(2, 0, 1)).permute(1, 2, 0).clone()
    patch = rng.integers(side // 2 + 1)
    top, left = rng.integers(side - patch + 1, size=2)
    distorted[top : top + patch, left : left + patch] = GREY
    return distorted


def crop_windows(squares: Tensor, windows: Tensor, preprocessing: Preprocessing) -> Tensor:
    """uint8 [b, resize, resize, 3] and windows [b, 2, 3] → float [b, 3, size, size]."""
    size = preprocessing.size
    with torch.autocast(squares.device.type, enabled=False):
        centres = (torch.arange(size, device=squares.device) * 2 + 1) / size - 1
        x = windows[:, 0, 0, None] * centres + windows[:, 0, 2, None]
        y = windows[:, 1, 1, None] * centres + windows[:, 1, 2, None]
        grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
        pixels = squares.permute(0, 3, 1, 2).float()
        padding = PADDING.get(squares.device.type, "border")
        crops = F.grid_sample(pixels, grid, padding_mode=padding, align_corners=False)
        return preprocessing.normalise_(crops)
