"""Tables of labels as competitions, hubs and labelling tools write them."""

import csv
import io
import json
import random
import shutil
import unicodedata
from pathlib import Path

import pytest
from support import CLASSES, write_images

from uda import UdaError
from uda.data import Task, read_domain
from uda.data.checks import check_task
from uda.data.labels.spellings import near_duplicates

IDS = [f"p{number:02d}" for number in range(6)]
LABELS = [name for name in CLASSES for _ in range(2)]
CLEAN = list(zip(IDS, LABELS, strict=True))


@pytest.fixture(autouse=True)
def images():
    write_images(Path("data/train"), 6, prefix="p")


def write(header, row, name="data/labels.csv", rows=CLEAN):
    lines = [header] * bool(header) + [row.format(id=id, label=label) for id, label in rows]
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def source(images, **options):
    return read_domain(images, "dataset.source", **options)


def pairs(domain):
    assert all(Path(sample.path).is_file() for sample in domain.samples)
    return [(Path(sample.path).stem, sample.label) for sample in domain.samples]


def checked(images, target="data/train", **options):
    return check_task(Task(source(images, **options), read_domain(target, "target")), Path("cache"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label", "{id},{label}"),
        ("label,image_id", "{label},{id}.png"),
        ("id_code,diagnosis", "{id},{label}"),
        ("species,photo", "{label},train/{id}.png"),
        ("Id,fold,target", "train/{id},3,{label}"),
        ("id,kind,is_train,is_valid", "{id},{label},1,0"),
        ("id,labels", "{id},['{label}']"),
        ("id,image,x,y,label", "7,{id}.PNG,1,2,{label}"),
        ("id,choice,image", "1,{label},/data/upload/3/8f3a02bc-{id}.png"),
        ("image,choice", "/data/local-files/?d=train%2F{id}.png,{label}"),
        ("image,label", 's3://bucket/train/{id}.png,"[""{label}""]"'),
        ("", '{{"file_name": "train/{id}.png", "label": "{label}", "size": [1, 2]}}'),
    ],
)
def test_each_form_gives_the_clean_rows(header, row):
    assert pairs(source(write(header, row))) == CLEAN


def test_a_server_s_paths_find_the_uploaded_files():
    Path("data/media/upload").mkdir(parents=True)
    Path("data/train").rename("data/media/upload/1")
    assert pairs(source(write("choice,id,image", "{label},1,/data/upload/1/{id}.png"))) == CLEAN


def test_label_studio_s_full_export():
    def task(id, label):
        answers = [{"result": [{"value": {"choices": [label]}}]}]
        return {"data": {"image": f"/data/upload/1/{id}.png"}, "annotations": answers}

    Path("data/export.json").write_text(json.dumps([task(*pair) for pair in CLEAN], indent=1))
    assert pairs(source("data/export.json")) == CLEAN


def test_ids_find_any_extension_and_two_files_for_one_id_are_named():
    Path("data/train/p01.png").rename("data/train/p01.JPEG")
    assert pairs(source(table := write("id,label", "{id},{label}"))) == CLEAN
    shutil.copy("data/train/p02.png", "data/train/p02.jpg")
    with pytest.raises(UdaError, match=r"line 4: p02 could be any of \S*p02.jpg, \S*p02.png"):
        source(table)
    assert pairs(source(table, exclude="*.jpg")) == CLEAN


def test_a_table_named_for_a_split_takes_that_folder_and_another_asks():
    shutil.copytree("data/train", "data/test")
    for name, folder in {"trainLabels.csv": "train", "test.csv": "test"}.items():
        domain = source(write("id,label", "{id},{label}", f"data/{name}"))
        assert {Path(sample.path).parent.name for sample in domain.samples} == {folder}
    with pytest.raises(UdaError, match="dataset.lists.source.root"):
        source(write("id,label", "{id},{label}"))


def test_ids_that_a_spreadsheet_took_for_numbers():
    write_images(Path("numbers/images"), 2, prefix="00")
    table = write("id,label", "{id},{label}", "numbers/l.csv", [("0", "a"), ("1.0", "b")])
    assert pairs(source(table)) == [("0000", "a"), ("0001", "b")]


@pytest.mark.parametrize("names", [CLASSES, ("X", "Y", "Z"), ("box", "label", "target")])
def test_one_hot_columns(names):
    rows = [(id, ", ".join("01"[label == name] for name in CLASSES)) for id, label in CLEAN]
    header = f"filename, {', '.join(names)}"
    table = write(header, "{id}.png, {label}", rows=rows)
    assert source(table).labels == [name for name in names for _ in range(2)]
    rows[3] = "p03", "1, 1, 0"
    with pytest.raises(UdaError, match="line 5: .* is multi-label"):
        source(write(header, "{id}.png, {label}", rows=rows))


def test_a_label_of_0_and_1_beside_another_flag_is_no_one_hot_table():
    rows = [("p00", "0,1"), ("p01", "1,0"), ("p02", "1,1")]
    assert source(write("id,target,is_valid", "{id},{label}", rows=rows)).labels == ["0", "1", "1"]


@pytest.mark.parametrize(
    ("header", "row", "option"),
    [
        ("id,kind,site", "{id},{label},x", {"label_column": "kind"}),
        ("id,category,label", "{id},animal,{label}", {"label_column": "label"}),
        ("left,right,label", "{id}.png,p00.png,{label}", {"path_column": "left"}),
        ("id,kind,is_blurry,is_dark", "{id},{label},0,1", {"label_column": "kind"}),
        ("code,label", "{id},{label}", {"path_column": "code"}),
    ],
)
def test_two_readings_are_refused_by_the_setting_that_decides(header, row, option):
    with pytest.raises(UdaError, match=f"dataset.lists.source.{next(iter(option))}=NAME"):
        source(table := write(header, row))
    assert pairs(source(table, **option)) == CLEAN


def test_a_target_whose_labels_are_unclear_is_unlabelled(caplog):
    table = write("id,category,label", "{id},animal,{label}")
    assert read_domain(table, "dataset.target").labels == [None] * 6
    assert "dataset.lists.target.label_column" in caplog.text


@pytest.mark.parametrize("mark", ["", "-1", "-1.0", "NaN", "N/A", "None", "null", "?", "Unlabeled"])
def test_a_mark_for_no_label_is_no_class(mark, caplog):
    table = write("id,label", "{id},{label}", rows=[*CLEAN[:5], ("p05", mark)])
    task = checked(table, table)
    assert (task.classes, pairs(task.source)) == (list(CLASSES), CLEAN[:5])
    assert task.target.labels == [*LABELS[:5], None]
    assert "Left out 1 source images with no label, such as" in caplog.text
    assert set(checked(table, labels_as_written=True).classes) == {*CLASSES, mark} - {""}


def test_a_mark_that_is_plainly_a_class_stays():
    signs = [(id, "1" if label == "ant" else "-1") for id, label in CLEAN]
    assert checked(write("id,label", "{id},{label}", rows=signs)).classes == ["-1", "1"]
    for name in ("None", "dent"):
        write_images(Path("defects", name), 1)
    target = write("id,label", "{id},None")
    assert checked("defects", target).target.labels == ["None"] * 6


def test_spellings_of_one_class_merge_in_tables_and_never_in_folders(caplog):
    names = ["Vélo", "vélo", unicodedata.normalize("NFD", "vélo"), "ﬁsh", "fish", "ｆｉｓｈ"]
    table = write("id,label", "{id},{label}", rows=zip(IDS, names, strict=True))
    assert len(checked(table).classes) == 2
    assert "each is read as one class" in caplog.text
    assert sorted(checked(table, labels_as_written=True).classes) == sorted(names)
    for name in "Aa":
        write_images(Path("letters", name), 1)
    task = checked("letters", write("id,label", "{id},{label}", rows=[("p00", "A"), ("p01", "a")]))
    assert task.classes == task.target.labels == ["A", "a"]


def test_near_duplicates_are_pointed_out():
    alike = ["coffee mug", "coffee_mug", "keybaord", "keyboard", "mug", "mugs", "velo", "vélo"]
    apart = ["house", "mouse", "class1", "class2", "class12", "1", "-1", "1.1", "11", "cat", "car"]
    assert near_duplicates(alike + apart) == list(zip(alike[::2], alike[1::2], strict=True))


@pytest.mark.parametrize(("stored", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_find_their_files_in_either_form(stored, written):
    write_images(Path(unicodedata.normalize(stored, "data/été")), 6, prefix="p")
    row = unicodedata.normalize(written, "été/{id}.png,{label}")
    assert pairs(source(write("path,label", row))) == CLEAN


@pytest.mark.parametrize("name", ["metadata.csv", "_classes.csv", "answers.csv"])
def test_a_table_inside_a_folder_labels_it(name):
    write("file_name,label", "{id}.png,{label}", f"data/train/{name}", CLEAN[:5])
    assert pairs(checked("data/train").source) == CLEAN[:5]
    labels = [None] * 6 if name == "answers.csv" else [*LABELS[:5], None]
    assert checked("data/train").target.labels == labels


def test_tables_and_folders_that_disagree_are_refused():
    write("file_name,label", "{id}.png,{label}", "data/train/metadata.csv")
    line = '{{"file_name": "{id}.png", "label": "{label}"}}'
    write("", line, "data/train/metadata.jsonl")
    assert pairs(source("data/train")) == CLEAN
    write("", line, "data/train/metadata.jsonl", [("p00", "cat")])
    with pytest.raises(UdaError, match="p00.png is ant at .*metadata.csv, line 2, and cat at"):
        source("data/train")
    for part in ("one", "two"):
        write_images(Path("parts", part), 2)
    rows = [("one/00", "a"), ("one/01", "b"), ("two/00", "a")]
    write("file_name,label", "{id}.png,{label}", "parts/metadata.csv", rows)
    with pytest.raises(UdaError, match="give different classes.*class_level=first"):
        source("parts")
    assert source("parts", class_level="first").labels == ["one", "one", "two", "two"]


def test_class_folders_win_over_a_caption_and_lose_to_a_named_column():
    for part in ("one", "two"):
        write_images(Path("parts", part), 2)
    rows = [("one/00", "a"), ("one/01", "b"), ("two/00", "a"), ("two/01", "b")]
    write("file_name,author", "{id}.png,{label}", "parts/metadata.csv", rows)
    assert source("parts").labels == ["one", "one", "two", "two"]
    assert source("parts", label_column="author").labels == list("abab")
    with pytest.raises(UdaError, match="label_column=auther"):
        source("parts", label_column="auther")


def test_a_training_table_never_labels_the_test_images():
    Path("data/train").rename("data/test")
    with pytest.raises(UdaError, match="are not under"):
        source(write("id,label", "{id},{label}", "data/train.csv"))


def test_twenty_thousand_missing_files_give_a_short_error():
    rows = CLEAN + [(f"gone{number}", "ant") for number in range(20_000)]
    with pytest.raises(UdaError, match="and 19,995 more missing") as error:
        checked(write("path,label", "train/{id}.png,{label}", rows=rows))
    assert len(str(error.value)) < 2000
    assert f"{Path('data/train/gone0.png').absolute()}" in str(error.value)


@pytest.mark.parametrize("seed", range(60))
def test_one_domain_in_any_form_reads_back_the_same(seed):
    pick = (rng := random.Random(seed)).choice
    classes = rng.sample(["mug", "a, b", "été", 'the "x"', "desk lamp", "b;c", "猫"], 3)
    rows = [(id, pick(classes)) for id in rng.sample(IDS, 6)]
    cell = pick(["{}", "{}.png", "train/{}", "train\\{}.png", "/home/x/data/train/{}.png"])
    path, form = pick(["id", "Image ID", "file_name", "PATH"]), pick(["table", "one-hot", "json"])
    records = []
    for id, label in rows:
        one_hot = {name: pick(["{}", "{}.0"]).format(int(name == label)) for name in classes}
        labels = one_hot if form == "one-hot" else {("label", "Class", "choice")[seed % 3]: label}
        records.append({path: cell.format(id), **labels, "note": pick(["x", "two\nlines"])})
    if form == "json":
        text = "\n".join(json.dumps(record, ensure_ascii=seed % 2) for record in records)
    else:
        columns, quoting = rng.sample([*records[0]], len(records[0])), pick([0, 1])
        how = {"delimiter": pick(",;\t|"), "quoting": quoting, "lineterminator": "\n"}
        writer = csv.DictWriter(buffer := io.StringIO(), columns, **how)
        writer.writeheader()
        writer.writerows(records)
        text = buffer.getvalue()
    text = text.replace("\n", pick(["\n", "\r\n"])) + pick(["", "\n\n"])
    Path("data/table.txt").write_bytes(text.encode(pick(["utf-8", "utf-8-sig"])))
    assert pairs(source("data/table.txt")) == rows
