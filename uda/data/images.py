"""Decoding: any common image, as upright 8-bit RGB."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 160_000_000
# HEIC is listed so that such files are reported as unreadable instead of passed over.
EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif"),
    *("ppm", "pgm", "pbm", "pnm", "jp2", "tga", "heic", "heif"),
)

# MAX_PIXELS replaces Pillow's warning, which sets in below the size of a phone's photograph.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_image_name(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in EXTENSIONS


def open_image(path: str | Path, at_least: int | None = None) -> Image.Image:
    """Decode a file. With `at_least`, a JPEG may come back shrunk to that side, which is faster."""
    with Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels"
            )
        if at_least:
            image.draft(None, (at_least, at_least))
        return to_rgb(ImageOps.exif_transpose(image))


def to_rgb(image: Image.Image) -> Image.Image:
    """Scale deep pixels to 8 bits, where Pillow would clip them, and lay transparency on white."""
    if image.mode.startswith("I") or image.mode == "F":
        pixels, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (pixels.min() >= 0 and pixels.max() <= white):
            raise ValueError(f"its {pixels.dtype} pixels are not within 0 to {white}")
        image = Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def why_unreadable(path: str | Path, error: Exception) -> str:
    """One short phrase for a failed `open_image`."""
    if isinstance(error, Image.DecompressionBombError):
        return f"past the limit of {MAX_PIXELS:,} pixels"
    if isinstance(error, Image.UnidentifiedImageError):
        if str(path).lower().endswith((".heic", ".heif")):
            return "HEIC is not supported; convert it to JPEG"
        return "an empty file" if Path(path).stat().st_size == 0 else "not an image"
    return getattr(error, "strerror", None) or str(error)
