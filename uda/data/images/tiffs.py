"""The TIFF files of microscopes and satellites: deep values, many bands, several pages."""

import logging
import math
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile
from PIL.TiffImagePlugin import COMPRESSION_INFO
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from uda.data.images.decoding import Decoding, NeedsBands, chosen_bands

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
ORIENTATION = 274
MAX_BANDS_LAST = 32

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # A fault reaches the user as an error.


class Tiff(NamedTuple):
    """`values` [h, w, c] are None where Pillow reads the file."""

    values: np.ndarray | None
    orientation: int
    is_picked: bool = False
    has_unread_bands: bool = False


def read_tiff(file: IO[bytes], decoding: Decoding, admit: Callable[[int, int, int], None]) -> Tiff:
    """`admit` is told the width, height and bytes before they are decoded."""
    with tifffile.TiffFile(file) as tiff:
        first: Any = tiff.pages.first
        pages: list[Any] = [page for page in tiff.pages if page.shape == first.shape]
        orientation, samples = int(first.tags.valueof(ORIENTATION, 1)), first.samplesperpixel
        width, height = first.imagewidth, first.imagelength
        is_plain = first.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        # tifffile itself writes an array [h, w, c] as h pages of [w, c].
        is_sliced = (
            tiff.is_shaped and samples == 1 and width < min(MAX_BANDS_LAST, height, len(pages))
        )
        if is_sliced:
            width, height, samples = height, len(pages), width
        count = samples * (1 if is_sliced else len(pages))

        def read(number: int, pages_held: int = 1) -> np.ndarray:
            admit(width, height, pages_held * width * height * samples * first.dtype.itemsize)
            if is_sliced:
                return tiff.asarray().reshape(height, width, samples)
            planes = pages[number].asarray(squeeze=False)[:, 0]  # [separate, h, w, contiguous]
            return np.moveaxis(planes, 0, -1).reshape(height, width, samples)

        is_stack = is_plain and (count > samples or samples not in (1, 3))
        if is_plain and (bands := chosen_bands(count, is_stack, decoding)):
            needed = {band // samples for band in bands}
            held = {number: read(number, len(needed)) for number in needed}
            picked = [held[band // samples][..., band % samples] for band in bands]
            return Tiff(np.stack(picked, axis=-1), orientation, is_picked=True)
        colours = 3 if first.photometric == PHOTOMETRIC.RGB or samples == 3 else 1
        marks = first.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (samples == 4 and colours == 3)
        is_ordinary = (
            first.bitspersample <= 8
            and first.compression in COMPRESSION_INFO
            and first.compression != COMPRESSION.WEBP
            and (samples == 1 or (samples == 3 and first.photometric == PHOTOMETRIC.RGB))
        )
        if not is_plain or is_ordinary or marks == (EXTRASAMPLE.ASSOCALPHA,):
            return Tiff(None, orientation, has_unread_bands=count > samples)
        has_alpha = marks == (EXTRASAMPLE.UNASSALPHA,) and samples == colours + 1
        if colours == 1 and samples > 1 and not has_alpha:
            raise NeedsBands(f"it has {samples} bands")
        values = read(0)[..., : colours + has_alpha]
        if has_alpha and not _is_transparency(values[..., -1]):
            raise NeedsBands(
                f"it has {samples} bands, and the last is marked as transparency but looks like "
                "a measurement",
                ". A fourth number is read as transparency",
            )
        return Tiff(values, orientation, has_unread_bands=count > values.shape[2])


def _is_transparency(band: np.ndarray) -> bool:
    """What shows of a cut-out is largely opaque, whereas near infrared seldom saturates."""
    step = math.ceil(math.sqrt(band.size / 1e6))
    shown = (some := band[::step, ::step])[some > 0]
    top = next((top for top in (1, 255, 1023, 4095, 65535) if some.max() <= top), some.max())
    return not shown.size or bool(np.mean(shown >= 0.98 * top) >= 0.25)
