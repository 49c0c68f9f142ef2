"""The files of phones and scanners."""

import shutil
import struct
import sys
import zlib
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from support import ROOT

from uda import UdaError
from uda.data import Task, read_domain
from uda.data.checks import check_task
from uda.data.images.decoding import Decoding

RED, BLUE = (200, 30, 30), (30, 30, 200)


@pytest.fixture(autouse=True)
def folder():
    Path("x").mkdir()


def checked(**decoding):
    task = Task(None, read_domain("x"), classes=["a", "b"])
    return check_task(task, Path("cache"), decoding=Decoding(**decoding)).target


def read(**decoding):
    return [np.asarray(sample.open()) for sample in checked(**decoding).samples]


def write_scan(values, name="a.dcm", mode="MONOCHROME2", bits=12, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(values, mode, bits)
    for tag, value in tags.items():
        setattr(scan, tag, value)
    scan.save_as(f"x/{name}", enforce_file_format=True)
    return scan


def item(**tags):
    own = pydicom.Dataset()
    own.update(tags)
    return [own]


@pytest.mark.parametrize("name", ["a.HEIC", "a.hif", "a.jpg", "a"])
def test_heic_is_read_by_its_contents_and_turned_upright(name):
    shutil.copy(ROOT / "tests/fixtures/sideways.heic", f"x/{name}")
    (image,) = read()
    assert image.shape == (96, 64, 3)
    np.testing.assert_allclose([image[10, 32], image[86, 32]], [RED, BLUE], atol=8)


@pytest.mark.parametrize("name", ["a.MPO", "a.jpg"])
def test_mpo_gives_its_first_picture(name):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in (RED, BLUE))
    first.save(f"x/{name}", "MPO", save_all=True, append_images=[second])
    np.testing.assert_allclose(read()[0][4, 4], RED, atol=4)


@pytest.mark.parametrize(
    ("mode", "shades"), [("MONOCHROME2", [0, 0, 51, 255]), ("MONOCHROME1", [255, 255, 204, 0])]
)
def test_dicom_has_its_own_window_and_polarity(mode, shades):
    # In the scanner's units these are −1000, −100, −49 and 2000, and the window is −100 to 155.
    values, rescale = (
        np.array([[0, 900, 951, 3000]], "u2"),
        {"RescaleSlope": 1, "RescaleIntercept": -1000},
    )
    write_scan(values, mode=mode, WindowCenter=[28, 500], WindowWidth=[256, 9], **rescale)
    assert read()[0][0, :, 0].tolist() == shades


def test_dicom_with_a_table_for_its_window():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 10, 16])
    table.add_new("LUTData", "US", [0, 257 * 200, 65535])
    write_scan(np.array([[0, 11, 99]], "u2"), VOILUTSequence=[table])
    assert read()[0][0, :, 0].tolist() == [0, 200, 255]


@pytest.mark.parametrize(
    ("bits", "entries", "kind"),
    [
        (8, np.arange(4096) // 16, "US"),
        (8, (np.arange(4096) // 16).astype("u1").tobytes(), "OW"),
        (8, (np.arange(4096) // 16).astype("<u2").tobytes(), "OW"),
        (16, np.arange(4096), "US"),
    ],
    ids=["8 bits", "bytes", "words", "12 of 16 bits"],
)
def test_a_long_or_half_empty_table_gives_the_whole_range(bits, entries, kind):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, bits])
    table.add_new("LUTData", kind, entries if kind == "OW" else entries.tolist())
    write_scan(np.array([[0, 1028, 4095]], "u2"), VOILUTSequence=[table])
    assert read()[0][0, :, 0].tolist() == [0, 64, 255]


def test_empty_tags_are_absent():
    empty = dict.fromkeys(["RescaleSlope", "VOILUTFunction"])
    window = {"WindowCenter": 128, "WindowWidth": 256, "RescaleIntercept": -100}
    write_scan(np.array([[0, 151, 999]], "u2"), **window, **empty)
    assert read()[0][0, :, 0].tolist() == [0, 51, 255]


def test_an_enhanced_file_has_a_window_for_each_frame():
    windows = (item(WindowCenter=centre, WindowWidth=256) for centre in (128, 228))
    write_scan(
        np.full((2, 1, 1), 251, "u2"),
        SharedFunctionalGroupsSequence=item(
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-100)
        ),
        PerFrameFunctionalGroupsSequence=[item(FrameVOILUTSequence=own)[0] for own in windows],
    )
    assert [read(bands=(frame,))[0][0, 0, 0] for frame in (0, 1)] == [151, 51]


@pytest.mark.parametrize("mode", ["MONOCHROME1", "MONOCHROME2"])
def test_an_inverse_presentation_is_inverted_once_and_is_cached_apart(mode):
    write_scan(np.array([[0, 55]], "u1"), mode=mode, bits=8, PresentationLUTShape="INVERSE")
    assert read()[0][0, :, 0].tolist() == [255, 200]
    now, then = (checked(plain_dicom=is_old).samples[0] for is_old in (False, True))
    is_same = mode == "MONOCHROME1"
    assert then.digest == then.content and (now.digest == then.digest) == is_same
    assert (now.open() == then.open()) == is_same


RAMP = np.add.outer(np.arange(16), np.arange(16)).astype("u2") * 130
CODECS = {
    "JPEGLossless": partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12, predictor=6),
    "JPEGLosslessSV1": partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
    "JPEGExtended12Bit": partial(imagecodecs.jpeg8_encode, level=100, bitspersample=12),
    "JPEGLSLossless": imagecodecs.jpegls_encode,
    "HTJ2KLossless": partial(imagecodecs.jpeg2k_encode, codecformat="J2K", reversible=True),
}


@pytest.mark.parametrize("syntax", CODECS)
def test_compressed_dicom_gives_the_pixels_of_plain(syntax):
    scan = write_scan(RAMP)
    scan.PixelData = pydicom.encaps.encapsulate([bytes(CODECS[syntax](RAMP))])
    scan.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    scan.save_as("x/b.dcm", enforce_file_format=True)
    plain, compressed = read()
    assert plain.max() == 243
    np.testing.assert_allclose(compressed, plain, atol=0 if "Lossless" in syntax else 1)


def test_signed_values_keep_their_sign_in_a_wider_frame():
    values = np.array([[-128, -77, 127]], "i2")
    scan = write_scan(values, WindowCenter=0, WindowWidth=256)
    frame = imagecodecs.jpegls_encode(values.view("u2") % 4096)
    scan.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
    scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    scan.save_as("x/a.dcm", enforce_file_format=True)
    assert read()[0][0, :, 0].tolist() == [0, 51, 255]


def test_heic_without_its_extra_names_it(monkeypatch):
    shutil.copy(ROOT / "tests/fixtures/sideways.heic", "x/a.heic")
    monkeypatch.delitem(Image.OPEN, "HEIF")
    with pytest.raises(UdaError, match=r"a.heic: HEIC needs: pip install \".\[heic\]"):
        read()


def test_dicom_with_no_window_takes_its_domains_range_and_needs_no_extension():
    write_scan(np.array([[0, 4095]], "u2"), "1.2.840.1")
    write_scan(np.array([[0, 819]], "u2"), "IM0002", "MONOCHROME1")
    write_scan(np.full((1, 2, 3), RED, "u1"), "colour.dcm", "RGB", 8)
    shutil.copy("x/IM0002", "x/DICOMDIR")
    assert [image[0, :, 0].tolist() for image in read()] == [[0, 255], [255, 204], [200, 200]]


def test_dicom_frames_are_chosen_as_bands():
    write_scan(np.arange(12, dtype="u1").reshape(3, 2, 2), bits=8)
    with pytest.raises(UdaError, match="a stack of 3 frames.*dataset.bands"):
        read()
    assert read(bands=(2,))[0][..., 0].tolist() == [[8, 9], [10, 11]]


def test_dicom_without_its_extra_names_it(monkeypatch):
    write_scan(np.zeros((2, 2), "u2"))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UdaError, match=r"a.dcm: DICOM needs: pip install \".\[dicom\]"):
        read()


@pytest.mark.parametrize("size", [(100_000_000, 1), (1, 100_000_000)])
def test_a_thread_of_pixels_is_refused_from_its_header(size):
    Image.new("L", (1, 1)).save("x/a.png")
    small = Path("x/a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + small[24:29]
    Path("x/a.png").write_bytes(
        small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    )
    with pytest.raises(UdaError, match="past the limit of 1,000,000 a side"):
        read()
