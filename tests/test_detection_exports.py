"""Exports of boxes, in which an image's class is its one category."""

import json
from pathlib import Path

import pytest
from PIL import Image
from support import CLASSES

from uda import UdaError
from uda.data import read_domain
from uda.data.labels.classes import class_names

ONE_EACH = [[number % 3] * (1 + number % 2) for number in range(12)]
BOX = " 0.5 0.5 0.9 0.9\n"


def write(path, text=None):
    (path := Path("data", path)).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4)).save(path) if text is None else path.write_text(text)


def coco(boxes, file="annotations.json", name="site{site}/{n}.jpg", folder=""):
    names = [name.format(site=n % 2, n=n) for n in range(len(boxes))]
    document = {
        "images": [{"id": n + 7, "file_name": own} for n, own in enumerate(names)],
        "annotations": [
            {"image_id": n + 7, "category_id": c + 1} for n, own in enumerate(boxes) for c in own
        ],
        "categories": [{"id": c, "name": own} for c, own in enumerate(["unused", *CLASSES])],
    }
    write(file, json.dumps(document, indent=1))
    for own in names:
        write(folder + own)


def yolo(boxes, image, label, file, names):
    write(file, names)
    for n, own in enumerate(boxes):
        split = ("train", "valid")[n % 2]
        write(f"{image.format(split)}/{n}.jpg")
        write(f"{label.format(split)}/{n}.txt", "".join(f"{c}{BOX}" for c in own))


def cvat(boxes):
    images = ""
    for n, own in enumerate(boxes):
        write(f"images/site{n % 2}/{n}.jpg")
        shapes = "".join(f'<box label="{CLASSES[c]}"/>' for c in own)
        images += f'<image name="{n}.jpg" subset="site{n % 2}">{shapes}</image>'
    write("annotations.xml", f"<annotations>{images}</annotations>")


EXPORTS = {
    "coco sites": coco,
    "coco": lambda b: coco(b, name="images/{n}.jpg"),
    "coco official": lambda b: coco(b, "annotations/instances_all.json", "{n}.jpg", "all2017/"),
    "coco roboflow": lambda b: coco(b, "train/_annotations.coco.json", "{n}.jpg", "train/"),
    "yolo": lambda b: yolo(b, "images/{}", "labels/{}", "data.yaml", "names: [ant, bee, cat]"),
    "yolo roboflow": lambda b: yolo(
        b, "{}/images", "{}/labels", "data.yaml", "names: {2: cat, 0: ant, 1: bee}"
    ),
    "yolo cvat": lambda b: yolo(b, "obj_{}_data", "obj_{}_data", "obj.names", "ant\r\nbee\r\ncat"),
    "cvat": cvat,
}


@pytest.mark.parametrize("role", ["source", "target"])
@pytest.mark.parametrize("form", EXPORTS)
def test_the_categories_are_the_classes(form, role):
    EXPORTS[form]([*ONE_EACH, []])
    samples = read_domain("data", f"dataset.{role}").samples
    expected = {str(n): CLASSES[n % 3] for n in range(12)} | {"12": None}
    assert {Path(sample.path).stem: sample.label for sample in samples} == expected


@pytest.mark.parametrize("form", EXPORTS)
def test_several_categories_are_multi_label_and_still_a_target(form, caplog):
    EXPORTS[form]([*ONE_EACH, [0, 2]])
    with pytest.raises(UdaError, match=r"multi-label \(ant, cat\)"):
        read_domain("data", "dataset.source")
    assert len(read_domain("data", "dataset.target")) == 13 and "multi-label" in caplog.text


@pytest.mark.parametrize("boxes", [[[0]] * 4, [[0, 1]] * 4])
def test_the_folders_are_the_classes_only_if_asked(boxes):
    coco(boxes)
    with pytest.raises(UdaError, match="class_level=first"):
        read_domain("data", "dataset.source")
    by_folders = read_domain("data", "dataset.source", class_level="first")
    assert class_names(by_folders) == ["site0", "site1"]


def test_a_split_finds_its_names_above_it_and_they_stay_words():
    yolo(ONE_EACH, "images/{}", "labels/{}", "data.yaml", "names: [no, yes, 1.10]")
    assert class_names(read_domain("data/images/train", "dataset.source")) == ["1.10", "no", "yes"]
    write("labels/train/0.txt", f"3{BOX}")
    with pytest.raises(UdaError, match="0.txt has the class 3"):
        read_domain("data", "dataset.source")


def test_captions_and_a_list_of_classes_leave_class_folders_alone():
    write("classes.txt", "x\ny")
    for name in CLASSES:
        write(f"{name}/1.jpg"), write(f"{name}/1.txt", "1 photo of 2 or 3")
    assert class_names(read_domain("data", "dataset.source")) == list(CLASSES)


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("other.yaml", "names: [cat, bee, ant]", "data.yaml, other.yaml name the classes"),
        ("classes.txt", "cat\nbee\nant", "data.yaml, classes.txt name the classes"),
        ("data.yaml", "names:\n\t0: ant", "Cannot read the classes in .*data.yaml"),
    ],
)
def test_names_that_are_in_doubt_are_refused(file, text, said):
    EXPORTS["yolo"](ONE_EACH), write(file, text)
    with pytest.raises(UdaError, match=said):
        read_domain("data", "dataset.source")
    with pytest.raises(UdaError, match="give the folder"):
        read_domain("data/data.yaml", "dataset.source")


def test_a_few_files_of_boxes_do_not_overrule_class_folders():
    for number in range(6):
        write(f"{CLASSES[number % 2]}/{number}.jpg")
    write("ant/0.txt", f"0{BOX}"), write("ant/2.txt", f"1{BOX}")
    with pytest.raises(UdaError, match="give different classes.*class_level=first"):
        read_domain("data", "dataset.source")
