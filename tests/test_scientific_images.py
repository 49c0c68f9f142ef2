"""Deep values, many bands and several pages, and one preprocessing for every way in."""

import hashlib
import re
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support import CLASSES, ROOT, adapt, command, read_csv
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import uda
from uda import UdaError
from uda.data import Task, read_domain
from uda.data.checks import check_task
from uda.data.images import formats
from uda.data.images.decoding import Decoding
from uda.inference.export import export

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (40, 36, 3)).astype(np.uint8)
GREY = COLOUR[..., 0]


def save(path, values, **how):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".png"):
        Path(path).write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    else:
        colour = {"photometric": "rgb"} if values.shape[2:] == (3,) else {}
        tifffile.imwrite(path, values, **colour | how)


def read(folder, **decoding):
    task = Task(None, read_domain(folder), classes=["a", "b"])
    target = check_task(task, Path("cache"), decoding=Decoding(**decoding)).target
    return [np.asarray(sample.open()) for sample in target.samples]


def as_colour(values):
    return np.broadcast_to(np.atleast_3d(values), (*values.shape[:2], 3))


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        *((suffix, "u2", white) for suffix in ("png", "tif") for white in (255, 1023, 4095, 65535)),
        *(("tif", dtype, 255) for dtype in ("i2", "i4", "f4")),
        *(("tif", dtype, 1) for dtype in ("f4", "f8")),
    ],
)
def test_a_domain_has_one_range_so_a_dark_image_stays_dark(pixels, suffix, dtype, white):
    for name, shades in {"bright": pixels, "dark": pixels // 8}.items():
        values = shades / 255 * white
        save(f"x/{name}.{suffix}", (values if white == 1 else values.round()).astype(dtype))
    np.testing.assert_array_equal(read("x"), [as_colour(pixels), as_colour(pixels // 8)])


def test_negative_values_gaps_and_a_range_that_is_set(caplog):
    save("x/a.tif", np.array([[-1000, 0, np.nan, 1550, -3.4e38]], "f4"))
    assert read("x")[0][0, :, 0].tolist() == [0, 100, 0, 255, 0]
    assert read("x", float_range=(-51, 204), integer_range=(0, 1))[0][0, 1, 0] == 51
    assert "clips 1 of its images" in caplog.text


@pytest.mark.parametrize(
    ("axis", "how"),
    [
        (2, {"planarconfig": "contig", "compression": "lzw"}),
        (0, {"planarconfig": "separate"}),
        (0, {"photometric": "minisblack"}),
        (2, {}),
    ],
    ids=["contiguous", "planes", "pages", "sliced"],
)
def test_bands_are_picked_however_they_are_stored(axis, how, caplog):
    bands = RNG.integers(0, 256, (40, 36 if how else 30, 8)).astype("u2")
    save("x/a.tif", np.moveaxis(bands, 2, axis), **how)
    np.testing.assert_array_equal(read("x", bands=(6, 0, 3))[0], bands[..., [6, 0, 3]])
    np.testing.assert_array_equal(read("x", bands=(7,))[0], as_colour(bands[..., 7]))
    with pytest.raises(UdaError, match="no band 8, only 0 to 7"):
        read("x", bands=(8,))
    if "photometric" in how:
        with pytest.raises(UdaError, match=r"a.tif: it is a stack of 8 pages.*dataset.bands="):
            read("x")
        np.testing.assert_array_equal(read("x", first_page=True)[0], as_colour(bands[..., 0]))
        assert "further pages or bands" in caplog.text
    else:
        with pytest.raises(UdaError, match=r"a.tif: it has 8 bands.*dataset.bands=\[0,1,2\]"):
            read("x")


def test_a_stored_run_reads_a_stack_from_its_first_page_under_the_files_own_digest():
    save("x/a.tif", np.stack([GREY, GREY // 2]), photometric="minisblack")
    task, decoding = Task(None, read_domain("x"), classes=["a", "b"]), Decoding(first_page=True)
    for _ in range(2):  # The second time, the facts are cached.
        (sample,) = check_task(task, Path("cache"), decoding=decoding).target.samples
        assert sample.digest == hashlib.sha256(Path("x/a.tif").read_bytes()).digest()[:16]
        with pytest.raises(UdaError, match="a stack of 2 pages"):
            read("x")
    assert Decoding(**decoding.stored()) == Decoding()


@pytest.mark.parametrize(("second", "kind"), [(GREY[::2, ::2], 0), (GREY, 1)])
def test_a_thumbnail_makes_no_stack(second, kind):
    save("x/a.tif", GREY)
    save("x/a.tif", second // 2, append=True, subfiletype=kind)
    np.testing.assert_array_equal(read("x")[0], as_colour(GREY))


@pytest.mark.parametrize("mode", ["1", "P", "CMYK"])
def test_a_page_is_picked_from_a_stack_in_any_colour_mode(mode):
    Path("x").mkdir()
    first, second = (Image.fromarray(grey).convert(mode) for grey in (GREY // 2, GREY))
    first.save("x/a.tif", save_all=True, append_images=[second])
    with pytest.raises(UdaError, match="a stack of 2 pages"):
        read("x")
    bands = (3, 4, 5) if mode == "CMYK" else (1,)
    np.testing.assert_array_equal(read("x", bands=bands)[0], second.convert("RGB"))


@pytest.mark.parametrize("how", [{"imagej": True}, {"imagej": True, "byteorder": ">"}, {}])
def test_a_stack_that_describes_only_its_first_page(how):
    stack = RNG.integers(0, 256, (5, 40, 36)).astype("u2")
    save("x/a.tif", stack, truncate=True, **how)
    np.testing.assert_array_equal(read("x", bands=(4, 0, 2))[0], np.dstack(stack[[4, 0, 2]]))
    with pytest.raises(UdaError, match="a stack of 5 pages"):
        read("x")


@pytest.mark.parametrize(("dtype", "top"), [("u1", 255), ("u2", 1023), ("u2", 65535), ("f4", 1)])
def test_a_tiff_whose_zero_is_white(dtype, top):
    values = (255 - GREY) / 255 * top
    save(
        "x/a.tif", (values if top == 1 else values.round()).astype(dtype), photometric="miniswhite"
    )
    np.testing.assert_array_equal(read("x")[0], as_colour(GREY))


def test_signed_bytes_do_not_wrap():
    save("x/a.tif", np.array([[-128, -1, 0, 127]], "i1"))
    assert read("x")[0][0, :, 0].tolist() == [0, 127, 128, 255]


@pytest.mark.parametrize("kind", ["grey", "colour", "palette", "bilevel"])
def test_a_big_endian_bigtiff(kind):
    reds = np.outer([257, 0, 0], range(256)).astype("u2")
    values, how, expected = {
        "grey": (GREY, {}, as_colour(GREY)),
        "colour": (COLOUR, {}, COLOUR),
        "palette": (GREY, {"colormap": reds}, as_colour(GREY) * [1, 0, 0]),
        "bilevel": (GREY > 99, {"photometric": "miniswhite"}, as_colour(255 * (GREY <= 99))),
    }[kind]
    save("x/a.tif", values, bigtiff=True, byteorder=">", **how)
    np.testing.assert_array_equal(read("x")[0], expected)


def test_a_fourth_band_that_is_only_marked_as_alpha_needs_the_setting():
    how = {"photometric": "rgb", "extrasamples": ["unassalpha"]}
    save("x/a.tif", np.dstack([COLOUR, np.full_like(GREY, 40)]), **how)
    Image.fromarray(COLOUR).save("x/b.png")
    with pytest.raises(UdaError, match="4 bands, and the last is marked .*dataset.bands"):
        read("x")
    np.testing.assert_array_equal(read("x", bands=(2, 1, 0)), [COLOUR[..., ::-1], COLOUR])
    save("y/a.tif", np.dstack([COLOUR, np.uint8(255) * (GREY > 99)]), **how)
    np.testing.assert_array_equal(read("y")[0], np.where(as_colour(GREY) > 99, COLOUR, 255))


@pytest.mark.parametrize("opaque", [255, 65535])
def test_transparency_in_a_wider_file(opaque):
    save("x/a.png", np.dstack([COLOUR, opaque * (GREY > 99)]).astype("u2"))
    np.testing.assert_array_equal(read("x")[0], np.where(as_colour(GREY) > 99, COLOUR, 255))


def test_bands_apply_to_ordinary_images_where_there_are_no_others():
    save("x/a.png", COLOUR)
    np.testing.assert_array_equal(read("x", bands=(1,))[0], as_colour(COLOUR[..., 1]))
    with pytest.raises(UdaError, match="no image has a band 3"):
        read("x", bands=(3,))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_an_uncompressed_tiff_is_turned_upright(orientation, scale):
    save("x/a.tif", GREY * scale, extratags=[(274, "H", 1, orientation)])
    expected = Image.fromarray(GREY)
    expected.getexif()[274] = orientation
    np.testing.assert_array_equal(read("x")[0][..., 0], ImageOps.exif_transpose(expected))


@pytest.mark.parametrize("values", [COLOUR, np.dstack([COLOUR, GREY]), GREY * np.uint16(257)])
def test_an_image_read_in_strips_is_the_same(values, monkeypatch):
    save("a.png", values)
    whole = formats.open_image("a.png", square=16)
    monkeypatch.setattr(formats, "STRIP_PIXELS", 250)
    np.testing.assert_array_equal(formats.open_image("a.png", square=16), whole)


def test_too_many_values_are_refused_from_the_header(monkeypatch):
    save("x/a.tif", np.zeros((500, 600), "f8"))
    monkeypatch.setattr(formats, "MAX_BYTES", 2_000_000)
    with pytest.raises(UdaError, match="past the limit of 2 MB"):
        read("x")


def write_grey(root, white):
    rng = np.random.default_rng(1)
    for number, name in enumerate(CLASSES):
        for row in range(6):
            shades = rng.integers(0, 80, (12, 12)) + 85 * number
            save(f"{root}/{name}/{row}.png", (shades / 255 * white).round().astype("u2"))
    return Path(root).absolute()


def confidences(predictions):
    return [(p.prediction, pytest.approx(p.confidence, abs=1e-5)) for p in predictions]


def test_ten_bits_predict_as_sixteen_and_the_model_keeps_the_range(caplog):
    write_grey("data/source", 65535)
    ten, sixteen = write_grey("ten", 1023), write_grey("sixteen", 65535)
    with caplog.at_level("INFO"):
        run = adapt(Path("data"), "source_only", ten, trainer__max_epochs=12)
    assert "0 to 1023 is black to white" in caplog.text
    assert run.result["target_accuracy"] == 1
    model = uda.load(run.folder)
    assert model.decoding.integer_range == (0, 1023)
    expected = confidences(model.predict(ten))
    assert confidences(model.predict(ten / "ant")) == expected[:6], "dark images stay dark"
    assert confidences(model.predict(sixteen)) == expected
    command("predict", f"checkpoint={run.folder}", f"images={ten}", "pixel_range=[0,65535]")
    assert {row["prediction"] for row in read_csv("predictions.csv")} == {"ant"}
    other = adapt(
        Path("data"), "source_only", ten, trainer__max_epochs=12, dataset__pixel_range=[0, 4095]
    )
    assert other.folder != run.folder
    assert uda.load(other.folder).decoding.integer_range == (0, 4095)


def test_a_file_an_object_a_dataset_and_the_onnx_example_agree(domains):
    exif = Image.Exif()
    exif[274] = 6
    (folder := Path("x/a")).mkdir(parents=True)
    Image.fromarray(COLOUR).save(folder / "turned.jpg", exif=exif)
    Image.fromarray(GREY).save(folder / "turned.tif", exif=exif)
    Image.fromarray(GREY * np.uint16(257)).save(folder / "deep.png", exif=exif)
    Image.fromarray((GREY / 255).astype("f4")).save(folder / "float.tif")
    Image.fromarray(np.dstack([COLOUR, GREY])).save(folder / "clear.png")
    Image.fromarray(GREY // 128).convert("P").save(folder / "palette.png", transparency=0)
    save(folder / "deep_colour.png", COLOUR * np.uint16(257))
    model = uda.load(adapt(domains).folder)
    files, expected = sorted(folder.iterdir()), confidences(model.predict("x"))
    assert confidences(next(model.predict(Image.open(file))) for file in files) == expected
    for dataset in (ImageFolder("x"), Subset(ImageFolder("x", ToTensor()), range(7))):
        assert confidences(model.predict(dataset)) == expected
    export(model, "model.onnx")
    example = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/shipping.md").read_text())[0]
    exec(example, shrinking := {})
    exec(re.sub(r"image\.draft.*", "", example), names := {})
    for file, (_, confidence) in zip(files, expected, strict=True):
        with file.open("rb") as opened:
            assert (whole := names["classify"](opened)["confidence"]) == confidence, file
            assert shrinking["classify"](opened)["confidence"] == pytest.approx(whole, abs=0.05)
