"""A plugin of pydicom's, which decodes the JPEG of scanners through imagecodecs."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

JPEG_LS = uid.JPEGLSLossless, uid.JPEGLSNearLossless
JPEG = uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1
FAST_JPEG_2000 = uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL
DECODER_DEPENDENCIES = dict.fromkeys((*JPEG, *JPEG_LS, *FAST_JPEG_2000), ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode(frame: bytes, runner: Any) -> bytes:
    """Colours stay as they are stored, since the file's tags say what they are."""
    # A frame that claims to be larger than its file says finds no room.
    room: Any = bytearray(2 * runner.rows * runner.columns * runner.samples_per_pixel)
    if runner.transfer_syntax in JPEG_LS:
        values = imagecodecs.jpegls_decode(frame, out=room)
    elif runner.transfer_syntax in FAST_JPEG_2000:
        values = imagecodecs.jpeg2k_decode(frame, out=room)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=room)
    runner.set_option("planar_configuration", 0)
    if runner.pixel_representation:  # A frame may have more bits than are stored, and no sign.
        sign = 1 << (runner.bits_stored - 1)
        values = (values.astype(int) + sign) % (2 * sign) - sign
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("uda", (__name__, "decode"))
