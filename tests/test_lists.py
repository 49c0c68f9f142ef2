"""List and CSV files, in the forms that people have them."""

import pytest
from support import write_images

from uda import UdaError
from uda.data import Task, read_domain
from uda.data.checks import match_classes
from uda.data.labels.classes import class_names
from uda.data.readers import table_files

A, B = "Real World/ant/00.png", "Real World/bee/01.png"


@pytest.fixture
def read(tmp_path):
    for domain in ("Real World", "Art"):
        for name in ("ant", "bee"):
            write_images(tmp_path / "data" / domain / name, 2)

    def read(content, name="list.txt", **options):
        (file := tmp_path / "data" / name).parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_domain(file, **options)

    return read


def rows(domain):
    return [(sample.path.split("/data/")[-1], sample.label) for sample in domain.samples]


@pytest.mark.parametrize(
    "content",
    [
        f"{A} 0\n{B} 1",
        f"\ufeff{A} 0\r\n\r\n{B}\t1  \r\n",
        f"{A} 0\r{B} 1\r",
        f"# my list\n{A} 0\n# more\n{B} 1\n",
        f"{A},0\n,\n{B},1\n",
        f'"{A}";"0"\n"{B}";"1"\n',
        f"path,label\n{A},0\n{B},1\n",
        f"\ufeffPATH ; Label\r\n;\r\n{A} ; 0\r\n{B} ; 1\r\n",
        f"sep=;\nMy images;\n\nLabel;Image Path\n0,0;{A}\n1,0;{B}\n",
        f",filename,class\n0,{A},0.0\n1,{B},1.0\n",
        f"image_path\ty\tnote\n{A}\t0\ta, b\n{B}\t1\n",
        f'path|label|note\n{A}|0|"two\nlines"\n{B}|1|\n',
        f"path label\n{A} 0\n{B} 1\n",
        f"/data/someone/office-home/images/{A} 0\n/data/someone/office-home/images/{B} 1\n",
        f"../../data/visda/{A} 0\n../../data/visda/{B} 1\n",
        f"C:/Users/me/{A} 0\nC:/Users/me/{B} 1\n".replace("/", "\\"),
    ],
)
def test_dialects_give_the_clean_result(read, content):
    assert rows(read(content)) == [(A, "0"), (B, "1")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{A} 0 0.93 0.12\n", "line 1: extra columns"),
        (f"{A},0\n{B},1,0.5\n", "line 2: extra columns"),
        (f"path,label\n{A},ant,big\n", "line 2: more cells"),
        (f'path,label\n{A},"ant\n{B},bee\n', "quote opened on line 2"),
        (f"path,label,Label\n{A},0,1\n", "two columns named label"),
        (f"path,label\n{A},0\nTotal,1\n", "line 3: 'Total'"),
        (f"path,split\n{A},train\n{B},test\n", "holds test, train"),
        (f"{A} ".encode() + b"\x81\n", "not a table in UTF-8, UTF-16 or cp1252"),
        (f"{A} ant\n{B} bee\0\n", "line 2: .* control character"),
        ("", "names no image"),
        ("ant/00.png 0\nbee/01.png 1\n", "line 1: ant/00.png could be any of .* set root"),
    ],
)
def test_ambiguous_files_name_the_cause(read, content, cause):
    with pytest.raises(UdaError, match=cause):
        read(content)


def test_a_root_for_one_list_and_a_list_in_a_subfolder(read, tmp_path):
    assert rows(read("ant/00.png 0\n", root=tmp_path / "data/Art")) == [("Art/ant/00.png", "0")]
    assert rows(read(f"{A}\n{B}\n", "lists/real.txt")) == [(A, None), (B, None)]


def test_a_dropped_prefix_is_reported_and_never_includes_the_domain(read, caplog):
    read(f"/old/{A} 0\n/old/{B} 1\n")
    assert "reading /old/ as" in caplog.text
    with pytest.raises(UdaError, match="are not under"):
        read("/old/Clipart/ant/00.png 0\n/old/Clipart/bee/01.png 1\n", "Art/list.txt")


def test_rows_are_chosen_by_domain_and_split(read):
    table = f"image_path,domain,split,category,y\n{A},real,train,ant,0\n{B},real,test,bee,1\n"
    assert rows(read(table + "Art/ant/00.png,art,test,ant,0\n", domain="real", split="test")) == [
        (B, "bee")
    ]


def test_one_image_with_two_labels_keeps_both_rows(read, caplog):
    assert rows(read(f"{A} 11\n{A} 4\n")) == [(A, "11"), (A, "4")]
    assert "more than one label" in caplog.text


def test_a_list_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_ROWS", 2)
    with pytest.raises(UdaError, match="past the limit"):
        read(f"{A} 0\n" * 3)


def test_numbers_that_disagree_are_aligned_by_folder_name(read, caplog):
    source = read("Art/ant/00.png 1\nArt/bee/00.png 2\n")
    task = match_classes(Task(source, read(f"{A} 2\n{B} 1\n")))
    assert task.target.labels == task.source.labels == ["ant", "bee"]
    assert "numbers its classes differently" in caplog.text


def test_a_flat_list_reuses_the_numbering_of_the_source(read):
    source = read("Art/bee/00.png 1\nArt/ant/00.png 2\n")
    target = read(f"{A} 1\nReal World/ant/01.png 2\n")
    assert match_classes(Task(source, target)).target.labels == ["bee", "ant"]


def test_a_subfolder_that_is_not_the_class_leaves_the_label_trusted(read):
    source = read("Art/ant/00.png 10\nArt/ant/01.png 2\nArt/bee/00.png 2\n")
    assert class_names(match_classes(Task(source, source)).source) == ["2", "10"]


def test_numbers_match_numeric_folders_by_value_and_named_folders_never(read, tmp_path):
    for name in ("01", "02"):
        write_images(tmp_path / "numbered" / name, 1)
    target = read(f"{A} 2\nReal World/ant/01.png 1\n")
    assert match_classes(Task(read_domain("numbered"), target)).target.labels == ["02", "01"]
    with pytest.raises(UdaError, match="No label of list"):
        match_classes(Task(read_domain("data/Art"), target))
