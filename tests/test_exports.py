"""What other tools export, and the files that are no images."""

import json
import shutil
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from support import CLASSES, write_images

from uda import UdaError
from uda.data import Task, read_domain
from uda.data.checks import check_task
from uda.data.labels.class_map import apply_class_map
from uda.data.readers import table_files
from uda.data.readers.image_files import count_images
from uda.data.readers.options import Reading
from uda.data.summary import describe


def source(path, **options):
    return read_domain(path, "dataset.source", **options)


def checked(path, target=None, **options):
    target = read_domain(target or path, "dataset.target", **options)
    return check_task(Task(source(path, **options), target), Path("cache"))


@pytest.mark.parametrize("folder", ["no_label", "_unlabeled"])
def test_a_folder_of_unlabelled_images_is_no_class(folder, caplog):
    for name in (*CLASSES, folder):
        write_images(Path("data", name), 2)
    task = checked("data")
    assert list(task.classes) == list(CLASSES) and len(task.source) == 6
    assert len(task.target) == 8 and task.target.labels.count(None) == 2
    assert f"{folder} is read as no label, on 2 images" in caplog.text
    assert folder in checked("data", labels_as_written=True).classes
    Path("map.csv").write_text(f"from,to\n{folder},\n")
    assert len(apply_class_map(task, Path("map.csv")).source) == 6


def test_no_label_is_a_class_beside_just_one_other(caplog):
    for name in ("label", "no_label"):
        write_images(Path("data", name), 1)
    assert checked("data").target.labels == ["label", "no_label"]
    assert "no_label is read as a class of the source" in caplog.text


@pytest.mark.parametrize(
    "document",
    [
        {"classes": ["bee", "ant"], "labels": {"00": 1, "01": 0, "02": None}},
        {"classes": ["bee", "ant"], "labels": {"00": 1.0, "01": "0"}},
        {"classes": None, "labels": {"00": "ant", "01": ["bee"], "02": []}},
        {"labels": {"00": {"label": 1, "confidence": 0.9}, "01": 0}, "classes": ["bee", "ant"]},
    ],
)
def test_fiftyone(document):
    write_images(Path("export/data"), 3)
    Path("export/labels.json").write_text(json.dumps(document, indent=4))
    assert source("export").labels == ["ant", "bee", None]
    assert read_domain("export", "dataset.target").labels == ["ant", "bee", None]
    assert source("export/labels.json").labels[:2] == ["ant", "bee"]


def cvat(*images, prologue='<?xml version="1.0" encoding="utf-8"?>'):
    text = f"{prologue}\n<annotations><version>1.1</version>{''.join(images)}</annotations>"
    Path("export/annotations.xml").write_text(text)
    return "export/annotations.xml"


def test_cvat_with_the_same_name_in_two_subsets():
    for subset in ("one", "two"):
        write_images(Path("export/images", subset), 2)
    file = cvat(
        '<image name="00.png" subset="one"><tag label="ant"/><box label="leg"/></image>',
        '<image name="00.png" subset="two"><tag label="bee"/></image>',
        '<image name="01.png" subset="two"></image>',
        '<image name="01.png" subset="one"><tag label="bee"/></image>',
    )
    assert source(file).labels == ["ant", "bee", None, "bee"]
    assert source("export").labels == ["ant", "bee", "bee", None]


def test_exports_that_cannot_be_read_are_refused_by_name():
    write_images(Path("export/images"), 1)
    entities = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]>'
    for images, prologue, cause in (
        ('<image name="00.png"><tag label="a"/><tag label="b"/></image>', "", ".* multi-label"),
        ('<image name="00.png">', "", " is damaged"),
        ('<image name="&b;"/>', entities, " is damaged or unsafe"),
        ("<track/>", "", " is XML, but not"),
    ):
        cvat(images, prologue=prologue)
        with pytest.raises(UdaError, match=f"annotations.xml{cause}"):
            source("export")
    for text, cause in (
        ('{"classes": ["a"], "labels": {"00": 4}}', "label 4"),
        ('{"labels": {"00', "not JSON"),
    ):
        Path("export/labels.json").write_text(text)
        with pytest.raises(UdaError, match=f"labels.json.* {cause}"):
            source("export/labels.json")


def write_shard(name, labels):
    write_images(Path("originals"), len(labels))
    files = sorted(Path("originals").iterdir())[: len(labels)]
    images = [{"bytes": file.read_bytes(), "path": f"../{file.name}"} for file in files]
    about = {"info": {"features": {"label": {"names": ["bee", "ant"], "_type": "ClassLabel"}}}}
    table = pyarrow.table({"image": images, "label": labels})
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(about)}), name
    )
    return [image["bytes"] for image in images]


def test_a_hugging_face_dataset(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    contents = write_shard("hub/data/train-00000-of-00002.parquet", [1, 0])
    write_shard("hub/data/train-00001-of-00002.parquet", [0])
    write_shard("hub/data/test-00000-of-00001.parquet", [-1, -1, 1])
    domain = source("hub/data/train-00000-of-00002.parquet")
    assert [Path(sample.path).read_bytes() for sample in domain.samples] == contents
    assert all(Path(sample.path).is_relative_to(tmp_path / "cache") for sample in domain.samples)
    assert source("hub").labels == ["ant", "bee", "bee"]
    assert read_domain("hub", split="test").labels == [None, None, "ant"]


def test_parquet_files_that_cannot_be_read_are_refused_by_name(monkeypatch):
    pyarrow.parquet.write_table(pyarrow.table({"path": ["a" * 10_000] * 500}), "swollen.parquet")
    Path("half.parquet").write_bytes(Path("swollen.parquet").read_bytes()[:100])
    with pytest.raises(UdaError, match="half.parquet is a damaged Parquet file"):
        source("half.parquet")
    monkeypatch.setattr(table_files, "MAX_BYTES", 1_000_000)
    with pytest.raises(UdaError, match="swollen.parquet expands past .* 1 MB"):
        source("swollen.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UdaError, match=r"Parquet file, which needs: pip install \".\[parquet\]"):
        source("half.parquet")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_to_be_unpacked(kind):
    write_images(Path("images"), 1)
    with pytest.raises(UdaError, match="is an archive. Unpack it"):
        source(shutil.make_archive("download/images", kind, "images"))
    with pytest.raises(UdaError, match="No images in .* Unpack its archives"):
        source("download")


def test_every_file_that_is_passed_over_is_counted(caplog):
    write_images(Path("data"), 3)
    for name in ("a.MP4", "b.mp4", "c.cr2", "README", ".DS_Store"):
        Path("data", name).write_text("other")
    Path("data/labels.csv").write_text("path,label\n00.png,ant\n01.png,bee\n")
    assert describe(Task(None, read_domain("data", exclude="02.png"))).splitlines()[-4:-1] == [
        "  files passed over: 2 .mp4, 1 with no extension, 1 .cr2",
        "  hidden files and folders passed over: 1",
        "  images that the patterns leave out: 1",
    ]
    with caplog.at_level("INFO"):
        assert count_images("data", Reading(role="predict")) == 3
    assert "Files passed over: 2 .mp4, 1 with no extension, 1 .cr2, 1 .csv." in caplog.text
