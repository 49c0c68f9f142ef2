"""DICOM files, with their own window and polarity."""

import warnings
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from uda.data.images.decoding import Decoding, NeedsBands, chosen_bands

SIGNATURE, SIGNATURE_START = b"DICM", 128
BEYOND_ANY_WINDOW = np.array([-1e12, 1e12])

# Scanners bend the standard in many harmless ways, and a fault reaches the user as an error.
warnings.filterwarnings("ignore", module="pydicom")


def read_dicom(
    file: IO[bytes], decoding: Decoding, admit: Callable[[int, int, int], None]
) -> tuple[np.ndarray, bool, bool]:
    """Values [h, w, c], whether bands were picked, and whether the lowest value is white.

    Frames are numbered as a TIFF file's pages are.
    """
    try:
        import pydicom
    except ImportError as error:
        raise ValueError('DICOM needs: pip install ".[dicom]"') from error
    scan = pydicom.dcmread(file)
    if "Rows" not in scan:
        raise ValueError("a DICOM file that holds no image")
    frames, mode = int(scan.get("NumberOfFrames") or 1), scan.PhotometricInterpretation
    samples = 1 if mode.startswith("MONOCHROME") else 3
    admit(scan.Columns, scan.Rows, 8 * scan.Columns * scan.Rows * samples)
    is_negative = mode == "MONOCHROME1"
    if bands := chosen_bands(frames * samples, frames > 1, decoding):
        picked = [_frame(scan, band // samples)[..., band % samples] for band in bands]
        return np.stack(picked, axis=-1), True, is_negative
    if frames > 1:
        raise NeedsBands(f"it is a stack of {frames} frames, with {frames * samples} bands in all")
    return _frame(scan, 0), False, is_negative


def _frame(scan: Any, number: int) -> np.ndarray:
    """Bytes where the file has a window, and else values that take their domain's range."""
    from pydicom import pixels

    values = pixels.pixel_array(scan, index=number)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(values, scan)
    if values.ndim == 3:
        return values
    values = pixels.apply_modality_lut(values, scan)
    with np.errstate(over="ignore"):
        if scan.get("VOILUTSequence"):
            black, white = 0, 2 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
            shown = pixels.apply_voi(np.rint(values).astype(np.int64), scan)
        elif scan.get("WindowCenter") is not None and scan.get("WindowWidth"):
            black, white = pixels.apply_windowing(BEYOND_ANY_WINDOW, scan)
            shown = pixels.apply_windowing(values, scan)
        else:
            return np.atleast_3d(values)
    shades = (shown - black) * (255 / (white - black))
    return np.atleast_3d(np.rint(shades).clip(0, 255).astype(np.uint8))
