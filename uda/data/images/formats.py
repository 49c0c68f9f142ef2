"""Any image, whether a file, a PIL object or an array, as upright 8-bit RGB."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import imagecodecs
import numpy as np
from PIL import AvifImagePlugin, Image, ImageOps  # noqa: F401

from uda.data.images import dicom
from uda.data.images.decoding import Decoding, NeedsBands, chosen_bands
from uda.data.images.tiffs import ORIENTATION, SIGNATURES, Tiff, read_tiff

Source = str | Path | Image.Image | np.ndarray

MAX_PIXELS = 160_000_000
MAX_SIDE = 1_000_000  # Resizing takes memory by the length of a side, however thin the image.
MAX_BYTES = 1_000_000_000
ALONE_PIXELS = 40_000_000  # A larger image is never decoded beside another such.
STRIP_PIXELS = 4_000_000
EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif"),
    *("ppm", "pgm", "pbm", "pnm", "jp2", "tga", "heic", "heif", "hif", "mpo", "dcm", "dicom"),
)
# JPEG, PNG, HEIC and DICOM, by their first bytes.
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|.{4}ftyphei[cx]|.{128}DICM", re.DOTALL)
_HEIC = re.compile(rb".{4}ftyp(?!avi)(.{4}){0,8}he[iv][cxms]", re.DOTALL)
HEAD_BYTES = 132

# After Pillow's AVIF reader, since both claim some files. A thumbnail must not stand for its image.
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)
_alone = threading.RLock()
# MAX_PIXELS replaces Pillow's warning, which sets in below the size of a phone's photograph.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Decoded(NamedTuple):
    """Upright pixels in their own depth. Deep ones are an array [h, w, c].

    In a negative, the lowest value is white. It is inverted once its range is known.
    """

    pixels: Image.Image | np.ndarray
    is_picked: bool = False
    has_unread_bands: bool = False
    is_turned_tiff: bool = False
    is_mended: bool = False
    is_negative: bool = False


def is_image_name(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in EXTENSIONS


def is_image_file(path: str) -> bool:
    """By its name, or by its first bytes where it has no extension, as scanners' files often do."""
    if is_image_name(path):
        return True
    if extension_of(path) or os.path.basename(path) == "DICOMDIR" or not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return bool(_SIGNATURE.match(file.read(HEAD_BYTES)))
    return False


def extension_of(path: str) -> str:
    """With its dot, in lower case. The end of a name such as 1.2.840.113 is none."""
    extension = os.path.splitext(path)[1].lower()
    return "" if extension[1:].isdigit() else extension


def open_image(
    source: Source,
    at_least: int | None = None,
    decoding: Decoding = Decoding(),
    square: int | None = None,
) -> Image.Image:
    """With `at_least`, it may come back shrunk to that side. With `square`, it has that side."""
    with decoded(source, decoding, at_least) as (pixels, *_, is_negative):
        width, height = pixels.size if isinstance(pixels, Image.Image) else pixels.shape[1::-1]
        size = (square, square) if square else (width, height)
        rows = max(1, STRIP_PIXELS // width)
        if rows >= height:
            image = _to_rgb(pixels, decoding, is_negative)
            return image.resize(size, Image.Resampling.BILINEAR) if square else image
        if at_least and (scale := at_least / min(size)) < 1:
            size = round(width * scale), round(height * scale)
        # Pillow resizes across and then down, so strips give its result without a second copy.
        narrowed = Image.new("RGB", (size[0], height))
        for top in range(0, height, rows):
            box = 0, top, width, min(top + rows, height)
            part = pixels.crop(box) if isinstance(pixels, Image.Image) else pixels[top : box[3]]
            strip = _to_rgb(part, decoding, is_negative)
            narrowed.paste(
                strip.resize((size[0], strip.height), Image.Resampling.BILINEAR), box[:2]
            )
        return narrowed.resize(size, Image.Resampling.BILINEAR)


@contextmanager
def decoded(source: Source, decoding: Decoding, at_least: int | None = None) -> Iterator[Decoded]:
    with ExitStack() as stack:

        def admit(width: int, height: int, size: int = 0) -> None:
            if width * height > MAX_PIXELS:
                raise ValueError(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")
            if max(width, height) > MAX_SIDE:
                raise ValueError(f"{width} x {height} is past the limit of {MAX_SIDE:,} a side")
            if size > MAX_BYTES:
                raise ValueError(f"its values are past the limit of {MAX_BYTES // 10**6} MB")
            if max(width * height, size // 4) > ALONE_PIXELS:
                stack.enter_context(_alone)

        source = _file_behind(source)
        if isinstance(source, np.ndarray):
            yield _from_array(source, source.shape[2] > 4, decoding)
        elif isinstance(source, Image.Image):
            source.load()
            is_turned = source.getexif().get(ORIENTATION, 1) != 1
            yield _from_pillow(ImageOps.exif_transpose(source) if is_turned else source, decoding)
        else:
            # Given a name, Pillow maps an uncompressed TIFF, and scrambles one that lies sideways.
            result = _read(stack.enter_context(open(source, "rb")), decoding, admit, at_least)
            if isinstance(result.pixels, Image.Image):
                stack.callback(result.pixels.close)  # Before the next large image is let in.
            yield result


def why_unreadable(path: str | Path, error: Exception) -> str:
    """One short phrase for a failed `open_image`."""
    if isinstance(error, Image.DecompressionBombError):
        return f"past the limit of {MAX_PIXELS:,} pixels"
    if isinstance(error, Image.UnidentifiedImageError):
        return "an empty file" if Path(path).stat().st_size == 0 else "not an image"
    return getattr(error, "strerror", None) or " ".join(str(error).split())


def _file_behind(source: Source) -> Source:
    """An untouched PIL object is read from its file, where Pillow would lose depth or bands."""
    if isinstance(source, Image.Image) and source.format in ("TIFF", "PNG"):
        name = getattr(source, "filename", "")
        if name and source.readonly and source.tell() == 0 and Path(name).is_file():
            return name
    return source


def _read(
    file: IO[bytes], decoding: Decoding, admit: Callable[..., None], at_least: int | None
) -> Decoded:
    head, tiff = file.read(HEAD_BYTES), Tiff(None, 1)
    file.seek(0)
    if head.startswith(dicom.SIGNATURE, dicom.SIGNATURE_START):
        values, is_picked, is_negative, is_mended = dicom.read_dicom(file, decoding, admit)
        return Decoded(values, is_picked, is_mended=is_mended, is_negative=is_negative)
    if _HEIC.match(head) and "HEIF" not in Image.OPEN:
        raise ValueError('HEIC needs: pip install ".[heic]"')
    if head.startswith(SIGNATURES):
        tiff = read_tiff(file, decoding, admit)
    if tiff.values is not None:
        result = Decoded(_upright(tiff.values, tiff.orientation), tiff.is_picked)
    elif head.startswith(b"\x89PNG") and head[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        # Of 16-bit colour Pillow keeps the upper byte, which holds little of a 10-bit value.
        with Image.open(file) as image:
            admit(*image.size, 2 * len(image.getbands()) * image.width * image.height)
            orientation = image.getexif().get(ORIENTATION, 1)
        del image
        file.seek(0)
        values = _upright(imagecodecs.png_decode(file.read()), orientation)
        result = _from_array(values, False, decoding)
    else:
        result = _read_with_pillow(Image.open(file), decoding, admit, at_least)
    return result._replace(
        has_unread_bands=tiff.has_unread_bands,
        is_turned_tiff=tiff.orientation > 4,
        is_negative=tiff.is_negative,
    )


def _read_with_pillow(
    image: Image.Image, decoding: Decoding, admit: Callable[..., None], at_least: int | None = None
) -> Decoded:
    admit(*image.size)
    if at_least:
        image.draft(None, (at_least, at_least))
    ImageOps.exif_transpose(image, in_place=True)
    return _from_pillow(image, decoding)


def _from_pillow(image: Image.Image, decoding: Decoding) -> Decoded:
    is_deep = image.mode.startswith("I") or image.mode == "F"
    count = 0 if image.mode in ("1", "P") else len(image.getbands())
    if not (is_deep or chosen_bands(count, False, decoding)):
        return Decoded(image)
    return _from_array(np.atleast_3d(np.asarray(image)), False, decoding)


def _from_array(values: np.ndarray, is_stack: bool, decoding: Decoding) -> Decoded:
    if bands := chosen_bands(values.shape[2], is_stack, decoding):
        return Decoded(values[..., bands], is_picked=True)
    if is_stack:
        raise NeedsBands(f"it has {values.shape[2]} bands")
    return Decoded(values)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation > 4 else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def _to_rgb(pixels: Image.Image | np.ndarray, decoding: Decoding, is_negative: bool) -> Image.Image:
    """Transparency is laid on white."""
    if isinstance(pixels, np.ndarray):
        values = decoding.to_bytes(pixels)
        if is_negative:
            colours = 1 if values.shape[2] < 3 else 3
            values = np.dstack([255 - values[..., :colours], values[..., colours:]])
        pixels = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if pixels.has_transparency_data:
        white = Image.new("RGBA", pixels.size, "white")
        pixels = Image.alpha_composite(white, pixels.convert("RGBA"))
    return pixels.convert("RGB")
