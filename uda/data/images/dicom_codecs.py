"""A plugin of pydicom's, which decodes the JPEG of scanners through imagecodecs."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

JPEG_LS = uid.JPEGLSLossless, uid.JPEGLSNearLossless
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *JPEG_LS), ("imagecodecs",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode(frame: bytes, runner: Any) -> bytes:
    """Colours stay as they are stored, since the file's tags say what they are."""
    # A frame that claims to be larger than its file says finds no room.
    room: Any = bytearray(2 * runner.rows * runner.columns * runner.samples_per_pixel)
    if runner.transfer_syntax in JPEG_LS:
        values = imagecodecs.jpegls_decode(frame, out=room)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=room)
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("uda", (__name__, "decode"))
