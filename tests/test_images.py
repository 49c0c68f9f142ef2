import numpy as np
import pytest
from PIL import Image

from uda.data.images.formats import open_image


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("RGB", "RGBA", "L", "LA", "P")),
        *(("RGB", f"a.{suffix}") for suffix in ("JPG", "bmp", "webp", "tif", "ppm", "gif", "avif")),
        ("CMYK", "a.jpeg"),
        ("CMYK", "a.tiff"),
    ],
)
def test_formats_and_modes(mode, name):
    Image.new("RGB", (9, 5), (102, 102, 102)).convert(mode).save(name)
    np.testing.assert_allclose(np.asarray(open_image(name)), np.full((5, 9, 3), 102), atol=2)


@pytest.mark.parametrize(
    ("value", "name"),
    [(np.uint16(102 * 257), "a.png"), (np.uint16(102 * 257), "a.tif"), (np.float32(0.4), "a.tif")],
)
def test_deep_pixels_are_scaled_and_not_clipped(value, name):
    Image.fromarray(np.full((4, 4), value)).save(name)
    assert open_image(name).getpixel((0, 0)) == (102, 102, 102)


def test_transparency_is_laid_on_white():
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save("a.png")
    assert open_image("a.png").getpixel((0, 0)) == (255, 255, 255)


def test_exif_rotation_is_applied():
    image, exif = Image.new("RGB", (4, 2)), Image.Exif()
    image.putpixel((0, 0), (255, 0, 0))
    exif[0x0112] = 6
    image.save("a.png", exif=exif)
    upright = open_image("a.png")
    assert (upright.size, upright.getpixel((1, 0))) == ((2, 4), (255, 0, 0))


def test_too_many_pixels_are_refused_from_the_header():
    with open("a.pgm", "wb") as file:
        file.write(b"P5 13000 13000 255\n")
    with pytest.raises(ValueError, match="limit of 160,000,000"):
        open_image("a.pgm")
