"""The TIFF files of microscopes and satellites: deep values, many bands, several pages."""

import io
import logging
import math
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image
from PIL.TiffImagePlugin import COMPRESSION_INFO
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from uda.data.images.decoding import Decoding, NeedsBands, chosen_bands

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
ORIENTATION = 274
MAX_BANDS_LAST = 32
PLAIN = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # A fault reaches the user as an error.


class Tiff(NamedTuple):
    """`values` [h, w, c] are None where Pillow reads the file."""

    values: np.ndarray | None
    orientation: int
    is_picked: bool = False
    has_unread_bands: bool = False
    is_negative: bool = False


def read_tiff(file: IO[bytes], decoding: Decoding, admit: Callable[[int, int, int], None]) -> Tiff:
    """`admit` is told the width, height and bytes before they are decoded."""
    with tifffile.TiffFile(file) as tiff:
        pages = _Pages(tiff, admit)
        first, samples, count = pages.first, pages.samples, pages.samples * pages.count
        found = Tiff(None, int(first.tags.valueof(ORIENTATION, 1)))
        is_negative = pages.is_plain and first.photometric == PHOTOMETRIC.MINISWHITE
        is_stack = count > samples or samples not in (1, 3)
        if (pages.is_plain or pages.is_stack) and (
            bands := chosen_bands(count, is_stack, decoding)
        ):
            needed = {band // samples for band in bands}
            held = {number: pages.read(number, len(needed)) for number in needed}
            picked = np.stack([held[band // samples][..., band % samples] for band in bands], -1)
            return found._replace(values=picked, is_picked=True, is_negative=is_negative)
        if pages.is_stack and not decoding.first_page:
            raise NeedsBands(f"it is a stack of {pages.count} pages, with {count} bands in all")
        if _suits_pillow(tiff, pages):
            return found._replace(has_unread_bands=count > samples)
        values = _colours(pages)
        return found._replace(
            values=values, has_unread_bands=count > values.shape[2], is_negative=is_negative
        )


class _Pages:
    """The pages that are like the first. Each is read as [h, w, samples]."""

    def __init__(self, tiff: tifffile.TiffFile, admit: Callable[[int, int, int], None]) -> None:
        first: Any = tiff.pages.first
        self.tiff, self.first, self.admit = tiff, first, admit
        self.pages: list[Any] = [page for page in tiff.pages if page.shape == first.shape]
        self.width, self.height = first.imagewidth, first.imagelength
        self.samples, self.count = first.samplesperpixel, len(self.pages)
        self.is_plain = first.photometric in PLAIN and first.bitspersample > 1
        if not self.is_plain:
            self.samples = 1 if self.samples == 1 else 3
        # ImageJ and others may describe the first page alone, and put the rest behind it.
        may_hide_pages = self.count == 1 and (tiff.is_imagej or tiff.is_shaped or tiff.is_stk)
        self.is_truncated = self.is_plain and may_hide_pages and tiff.series[0].is_truncated
        if self.is_truncated:
            self.count = tiff.series[0].size // first.size
        # tifffile itself writes an array [h, w, c] as h pages of [w, c].
        is_narrow = self.width < min(MAX_BANDS_LAST, self.height, self.count)
        self.is_sliced = self.is_plain and tiff.is_shaped and self.samples == 1 and is_narrow
        if self.is_sliced:
            self.width, self.height, self.samples = self.height, self.count, self.width
            self.count = 1
        has_more = any(not (page.is_reduced or page.is_mask) for page in self.pages[1:])
        self.is_stack = self.count > 1 and (has_more or self.is_truncated)

    @property
    def marks(self) -> tuple[int, ...]:
        """What the bands after the colours are said to be."""
        is_rgba = self.samples == 4 and self.first.photometric == PHOTOMETRIC.RGB
        return self.first.extrasamples or ((EXTRASAMPLE.UNASSALPHA,) if is_rgba else ())

    def read(self, number: int, pages_held: int = 1) -> np.ndarray:
        first, shape = self.first, (self.height, self.width, self.samples)
        self.admit(self.width, self.height, pages_held * math.prod(shape) * first.dtype.itemsize)
        if self.is_sliced:
            return self.tiff.asarray().reshape(shape)
        if not self.is_plain:
            image = _as_pillow_shows(self.pages[number])
            return np.atleast_3d(np.asarray(image.convert("L" if self.samples == 1 else "RGB")))
        if self.is_truncated:
            self.tiff.filehandle.seek(first.dataoffsets[0] + number * first.nbytes)
            stored = self.tiff.filehandle.read_array(
                self.tiff.byteorder + first.dtype.char, first.size
            )
            planes = stored.reshape(first.shaped)
        else:
            planes = self.pages[number].asarray(squeeze=False)
        return np.moveaxis(planes[:, 0], 0, -1).reshape(shape)  # From [separate, h, w, contiguous].


def _suits_pillow(tiff: tifffile.TiffFile, pages: _Pages) -> bool:
    first = pages.first
    if tiff.is_bigtiff and tiff.byteorder == ">":
        return False
    is_ordinary = (
        first.bitspersample <= 8
        and first.sampleformat != SAMPLEFORMAT.INT
        and first.compression in COMPRESSION_INFO
        and first.compression != COMPRESSION.WEBP
        and (pages.samples == 1 or (pages.samples == 3 and first.photometric == PHOTOMETRIC.RGB))
    )
    return not pages.is_plain or is_ordinary or pages.marks == (EXTRASAMPLE.ASSOCALPHA,)


def _colours(pages: _Pages) -> np.ndarray:
    """The first page's grey or colours, and its transparency."""
    samples = pages.samples
    if not pages.is_plain:
        pages.admit(pages.width, pages.height, pages.first.nbytes)
        return np.asarray(_as_pillow_shows(pages.first).convert("RGB"))
    colours = 3 if pages.first.photometric == PHOTOMETRIC.RGB or samples == 3 else 1
    has_alpha = pages.marks == (EXTRASAMPLE.UNASSALPHA,) and samples == colours + 1
    if colours == 1 and samples > 1 and not has_alpha:
        raise NeedsBands(f"it has {samples} bands")
    values = pages.read(0)[..., : colours + has_alpha]
    if has_alpha and not _is_transparency(values[..., -1]):
        raise NeedsBands(
            f"it has {samples} bands, and the last is marked as transparency but looks like "
            "a measurement",
            ". A fourth number is read as transparency",
        )
    return values


def _as_pillow_shows(page: Any) -> Image.Image:
    """Pillow knows palettes and inks, so it gets the page as a simple file of its own."""
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    tifffile.imwrite(
        file := io.BytesIO(),
        page.asarray(),
        photometric=PHOTOMETRIC.RGB if is_jpeg else page.photometric,
        planarconfig=page.planarconfig if page.samplesperpixel > 1 else None,
        colormap=page.colormap,
    )
    return Image.open(file)


def _is_transparency(band: np.ndarray) -> bool:
    """What shows of a cut-out is largely opaque, whereas near infrared seldom saturates."""
    step = math.ceil(math.sqrt(band.size / 1e6))
    shown = (some := band[::step, ::step])[some > 0]
    top = next((top for top in (1, 255, 1023, 4095, 65535) if some.max() <= top), some.max())
    return not shown.size or bool(np.mean(shown >= 0.98 * top) >= 0.25)
