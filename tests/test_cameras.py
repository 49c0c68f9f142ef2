"""The files of phones and scanners."""

import shutil
import struct
import sys
import zlib
from pathlib import Path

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


def read(**decoding):
    task = Task(None, read_domain("x"), classes=["a", "b"])
    target = check_task(task, Path("cache"), decoding=Decoding(**decoding)).target
    return [np.asarray(sample.open()) for sample in target.samples]


def write_scan(values, name="a.dcm", mode="MONOCHROME2", bits=12, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(values, mode, bits)
    for tag, value in tags.items():
        setattr(scan, tag, value)
    scan.save_as(f"x/{name}", enforce_file_format=True)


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
