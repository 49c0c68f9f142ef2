"""Tables as Excel saves them, and our own CSV files when they come back."""

import csv
import io
import json
import os
import random
import zipfile
from pathlib import Path
from xml.sax.saxutils import quoteattr

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image
from support import write_images

from uda import UdaError
from uda.data import Task, read_domain
from uda.data.checks import match_classes
from uda.data.labels.answers import read_answers
from uda.data.labels.class_map import apply_class_map
from uda.data.readers import table_files, workbooks
from uda.data.summary import describe
from uda.storage.csv_files import write_csv

ROWS = [("caméra/00.png", "crème"), ("caméra/01.png", "vélo")]
TEXT = "path;label\r\n" + "".join(f"{path};{label}\r\n" for path, label in ROWS)


@pytest.fixture(autouse=True)
def images():
    write_images(Path("caméra"), 2)


def rows(domain):
    return [(os.path.relpath(sample.path), sample.label) for sample in domain.samples]


def written(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def workbook(name="table.xlsx", **sheets):
    book = openpyxl.Workbook()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(name)
    return name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_summary_names_any_encoding_but_utf_8(encoding):
    domain = read_domain(written(TEXT.encode(encoding)))
    summary = describe(Task(None, domain))
    assert rows(domain) == ROWS and "crème (1), vélo (1)" in summary
    assert (f"text read as {encoding}" in summary) == ("utf-8" not in encoding)


@pytest.mark.parametrize("label", ["±", "한", "€", "µm"])
def test_a_short_table_in_utf_8_is_never_taken_for_the_code_page(label):
    write_images(Path("a"), 1)
    assert read_domain(written(f"path|label\r\na/00.png|{label}\r\n")).labels == [label]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("windows-1250", "čaj"), ("cp1251", "чай"), ("shift_jis", "茶"), ("utf-16-le", "tea")],
)
def test_another_encoding_is_an_option(encoding, label):
    write_images(Path("a"), 1)
    text = f"path,label\na/00.png,{label}\n"
    for content in (text.encode(encoding), text.encode("utf-8-sig")):
        assert read_domain(written(content), encoding=encoding).labels == [label]
    with pytest.raises(UdaError, match="encoding=ansi-ish: name an encoding"):
        read_domain("table.csv", encoding="ansi-ish")


def test_a_class_map_is_read_as_any_table():
    task = Task(None, read_domain(written(TEXT)))
    as_text = written("from;to\ncrème;café\n".encode("cp1252"), "map.csv")
    for file in (as_text, workbook(map=[["Map from March"], ("from", "to"), ("crème", "café")])):
        assert apply_class_map(task, Path(file)).target.labels == ["café", "vélo"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig"])
def test_paths_that_excel_garbled_are_found_and_such_labels_are_named(encoding, caplog):
    shown = "caméra/00.png".encode().decode("cp1252")
    text = f"path,label\n{shown},crème\n{shown.replace('00', '01')},vÃ©lo\n"
    assert rows(read_domain(written(text.encode(encoding)))) == [ROWS[0], (ROWS[1][0], "vÃ©lo")]
    assert "vÃ©lo looks like vélo" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,prediction,label;\ncaméra/00.png,a,;b\ncaméra/01.png,a,;\n", "as one column"),
        ('"path,prediction,label",\n"caméra/00.png,a,",b\n', "as one column"),
        ("path,prediction,label\ncaméra/00.png,b,\n", "class in the column `label`"),
    ],
)
def test_answers_in_the_wrong_place_are_refused_with_the_cause(text, cause):
    with pytest.raises(UdaError, match=cause):
        read_answers(written(text))


def test_a_workbook_with_a_title_a_margin_numbers_and_other_sheets():
    lines = [["March"], [], [None, "path", "label"], [None, ROWS[0][0], 3.0], [None, ROWS[1][0]]]
    file = workbook(notes=[["Ask Zoë"]], march=lines)
    assert rows(read_domain(file)) == [(ROWS[0][0], "3"), (ROWS[1][0], None)]
    file = workbook(march=lines, april=ROWS)
    with pytest.raises(UdaError, match="has the sheets march, april. Choose one with sheet="):
        read_domain(file)
    assert rows(read_domain(file, sheet="april")) == ROWS
    workbook("caméra/labels.xlsx", one=[("file", "class"), ("00.png", "a"), ("01.png", "b")])
    assert read_domain("caméra", "dataset.source").labels == ["a", "b"]


def test_a_damaged_or_swollen_workbook_is_refused_by_name(monkeypatch):
    whole = Path(workbook(one=ROWS)).read_bytes()
    with pytest.raises(UdaError, match="half.xlsx is a damaged workbook"):
        read_domain(written(whole[: len(whole) // 2], "half.xlsx"))
    with pytest.raises(UdaError, match="old.xls is a spreadsheet of another kind"):
        read_domain(written(b"\xd0\xcf\x11\xe0\xa1\xb1", "old.xls"))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "a.png"
    book.save("sparse.xlsx")
    with pytest.raises(UdaError, match=f"sparse.xlsx expands past .* {workbooks.MAX_CELLS:,}"):
        read_domain("sparse.xlsx")
    with zipfile.ZipFile("table.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 2_000_000)
    monkeypatch.setattr(table_files, "MAX_BYTES", 1_000_000)
    with pytest.raises(UdaError, match="table.xlsx expands past .* 1 MB"):
        read_domain("table.xlsx")


def as_text(separator, encoding):
    def write(pairs):
        csv.writer(text := io.StringIO(), delimiter=separator).writerows([HEADER, *pairs])
        return written(text.getvalue().encode(encoding))

    return write


def as_parquet(pairs):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records(pairs)), "table.parquet")
    return "table.parquet"


def as_cvat(pairs):
    tags = (f"<image name={quoteattr(p)}><tag label={quoteattr(n)}/></image>" for p, n in pairs)
    return written(f"<annotations>{''.join(tags)}</annotations>", "annotations.xml")


def as_ours(pairs):
    write_csv(Path("ours.csv"), HEADER, pairs, for_excel=True)
    return "ours.csv"


def records(pairs):
    return [dict(zip(HEADER, pair, strict=True)) for pair in pairs]


HEADER = "path", "label"
FORMS = [
    *(as_text(s, e) for s in ",;\t|" for e in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
    lambda pairs: workbook(one=[HEADER, *pairs]),
    lambda pairs: written(json.dumps(records(pairs), indent=1), "table.json"),
    lambda pairs: written("\n".join(map(json.dumps, records(pairs))), "table.jsonl"),
    lambda pairs: written(json.dumps({"labels": dict(pairs)}), "labels.json"),
    as_cvat,
    as_parquet,
    as_ours,
]
PIECES = [*"éèßñ€œ,;|\"'#%&<=+@[]{}. \t\n", "007", "crème", "NA", "${x}", "path"]


@pytest.mark.parametrize("seed", range(8))
def test_awkward_names_come_back_from_every_form_and_encoding(seed):
    rng = random.Random(seed)

    def name(number):
        return f"a{''.join(rng.choices(PIECES, k=rng.randint(0, 4)))}{number}"

    pairs = [(f"{name(row)}/{name(row)}.png", name(row % 3 * 10 + row)) for row in range(5)]
    for path, _ in pairs:
        Path(path).parent.mkdir()
        Path(path).touch()
    for write in FORMS:
        assert rows(read_domain(file := write(pairs))) == pairs, Path(file).read_bytes()


def test_an_answer_that_two_classes_could_have_become_is_refused():
    source = read_domain(written("caméra/00.png 3\ncaméra/01.png 3.0\n"), labels_as_written=True)
    with pytest.raises(UdaError, match="could be the class 3.0 or 3. Set"):
        match_classes(Task(source, source, target_labelled=read_answers("table.csv")))


def test_whatever_class_we_write_comes_back_as_an_answer():
    classes = ["'=y", "=y", "''@z", "a\nb", "c\r\nd", "\te", " f ", "-1", "NA", "3.0", "[8]", "007"]
    classes += ["g;h", 'i"j', "+", "k\x1bl", "m\udce9", "né", "猫", "#o", "total", "p.png"]
    for number, name in enumerate(classes):
        Path("source", name).mkdir(parents=True)
        Image.new("L", (2, 2), number).save(Path("source", name, "0.png"))
    source = read_domain("source", "dataset.source")
    lines = [(sample.path, sample.label, sample.label) for sample in source.samples]
    write_csv(Path("review.csv"), ("path", "prediction", "label"), lines, for_excel=True)
    assert Path("review.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,")
    task = match_classes(Task(source, source, target_labelled=read_answers("review.csv")))
    assert sorted(rows(task.target_labelled)) == sorted(rows(source))
    write_csv(Path("predictions.csv"), ("path", "prediction"), (line[:2] for line in lines[:17]))
    assert Path("predictions.csv").read_bytes().startswith(b"path,")
    listed = read_domain("predictions.csv", role="predict")
    assert [sample.path for sample in listed.samples] == [line[0] for line in lines[:17]]
