"""DICOM files, with their own window and polarity."""

import warnings
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from uda.data.images.decoding import Decoding, NeedsBands, chosen_bands

SIGNATURE, SIGNATURE_START = b"DICM", 128
BEYOND_ANY_WINDOW = np.array([-1e12, 1e12])

# Scanners bend the standard in many harmless ways, and a fault reaches the user as an error.
warnings.filterwarnings("ignore", module="pydicom")


class Scan(NamedTuple):
    """`values` are [h, w, c]. Releases before format 4 read one that `is_mended` otherwise."""

    values: np.ndarray
    is_picked: bool
    is_negative: bool
    is_mended: bool


def read_dicom(file: IO[bytes], decoding: Decoding, admit: Callable[[int, int, int], None]) -> Scan:
    """Frames are numbered as a TIFF file's pages are."""
    try:
        import pydicom

        from uda.data.images import dicom_codecs  # noqa: F401
    except ImportError as error:
        raise ValueError('DICOM needs: pip install ".[dicom]"') from error
    scan = pydicom.dcmread(file)
    if "Rows" not in scan:
        raise ValueError("a DICOM file that holds no image")
    frames, mode = int(scan.get("NumberOfFrames") or 1), scan.PhotometricInterpretation
    samples = 1 if mode.startswith("MONOCHROME") else 3
    admit(scan.Columns, scan.Rows, 8 * scan.Columns * scan.Rows * samples)
    bands = chosen_bands(frames * samples, frames > 1, decoding)
    if frames > 1 and not bands:
        raise NeedsBands(f"it is a stack of {frames} frames, with {frames * samples} bands in all")
    read = {n: _frame(scan, n, decoding) for n in {band // samples for band in bands or [0]}}
    picked = [read[band // samples][0][..., band % samples] for band in bands or ()]
    # MONOCHROME1 comes with INVERSE as a rule, and the two then say one thing.
    is_inverse = mode == "MONOCHROME2" and scan.get("PresentationLUTShape") == "INVERSE"
    is_mended = is_inverse or any(mended for _, mended in read.values())
    return Scan(
        np.stack(picked, axis=-1) if bands else read[0][0],
        bool(bands),
        is_negative=mode == "MONOCHROME1" or (is_inverse and not decoding.plain_dicom),
        is_mended=is_mended and not decoding.plain_dicom,
    )


def _frame(scan: Any, number: int, decoding: Decoding) -> tuple[np.ndarray, bool]:
    """Bytes where the file has a window, and else values that take their domain's range."""
    from pydicom import pixels

    values = pixels.pixel_array(scan, index=number)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(values, scan), False
    if values.ndim == 3:
        return values, False
    groups = [] if decoding.plain_dicom else _functional_groups(scan, number)
    tags, is_mended = _tags([scan, *groups]), bool(groups)
    values = pixels.apply_modality_lut(values, tags)
    with np.errstate(over="ignore"):
        if tags.get("VOILUTSequence"):
            _, first, bits = (table := tags.VOILUTSequence[0]).LUTDescriptor
            entries = _entries(table, scan.file_meta.TransferSyntaxUID.is_little_endian)
            held = max(8, int(entries.max()).bit_length())  # Some declare 16 bits, and hold 12.
            black, white = 0, 2**held - 1
            shown = entries[(np.rint(values) - float(first)).clip(0, len(entries) - 1).astype(int)]
            is_mended |= held != bits or (bits == 8 and len(entries) > 256)
        elif tags.get("WindowCenter") is not None and tags.get("WindowWidth"):
            black, white = pixels.apply_windowing(BEYOND_ANY_WINDOW, tags)
            shown = pixels.apply_windowing(values, tags)
        else:
            return np.atleast_3d(values), is_mended
    shades = (shown - black) * (255 / (white - black))
    return np.atleast_3d(np.rint(shades).clip(0, 255).astype(np.uint8)), is_mended


def _functional_groups(scan: Any, number: int) -> list[Any]:
    """Where an enhanced file keeps a frame's rescaling and window: the shared, then its own."""
    shared, own = (
        scan.get(f"{kind}FunctionalGroupsSequence", []) for kind in ("Shared", "PerFrame")
    )
    names = "PixelValueTransformationSequence", "FrameVOILUTSequence"
    groups = *shared[:1], *own[number : number + 1]
    return [item for group in groups for name in names for item in group.get(name, [])[:1]]


def _tags(levels: list[Any]) -> Any:
    """The tags of the image's module that are not empty. A later level wins."""
    from pydicom import Dataset

    tags = Dataset()
    for level in levels:
        tags.update({tag.tag: tag for tag in level.group_dataset(0x28) if not tag.is_empty})
    if "RescaleSlope" in tags or "RescaleIntercept" in tags:
        tags.setdefault("RescaleSlope", 1)
        tags.setdefault("RescaleIntercept", 0)
    tags.file_meta = levels[0].file_meta
    return tags


def _entries(table: Any, is_little_endian: bool) -> np.ndarray:
    count, data = table.LUTDescriptor[0] % 2**16 or 2**16, table.LUTData
    if not isinstance(data, bytes):
        return np.atleast_1d(np.array(data))
    wide = "<u2" if is_little_endian else ">u2"
    return np.frombuffer(data, wide if len(data) >= 2 * count else "u1", count)
