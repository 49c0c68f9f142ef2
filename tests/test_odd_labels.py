"""Labels that are not one class each."""

from pathlib import Path

import pytest
from support import write_images

from uda import UdaError
from uda.data import Task, read_domain
from uda.data.checks import check_task
from uda.data.labels.answers import spell


def source(labels, header="path,label\n", **options):
    write_images(Path(), len(labels))
    rows = "".join(f'{n:02d}.png,"{label}"\n' for n, label in enumerate(labels))
    Path("a.csv").write_text(header + rows)
    return read_domain("a.csv", "dataset.source", **options)


@pytest.mark.parametrize("header", ["path,label\n", ""])
@pytest.mark.parametrize("mark", ["|", ";", ",", ", ", " + ", "&", "/", " ", "\n"])
def test_a_list_in_a_cell_is_multi_label(mark, header):
    labels = ["bike", "keyboard", "mug", "bike|mug", "mug|bike", "keyboard|mug"]
    labels = [label.replace("|", mark) for label in labels]
    with pytest.raises(UdaError, match=r"a.csv, line \d: .*multi-label \(bike, mug\).*as_written"):
        source(labels, header)
    assert source(labels, header, labels_as_written=True).labels == labels


@pytest.mark.parametrize("labels", [["a", "b", "a|c"], ["a;b", "b; c"], ["a", "b", "A+b"]])
def test_one_such_row_is_enough(labels):
    with pytest.raises(UdaError, match="multi-label"):
        source(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["desk", "lamp", "chair", "desk lamp", "desk chair"],
        ["race horse", "horse race"],
        ["maillot", "maillot, tank suit", "T-shirt/top", "salt & pepper", "C", "C++"],
        ["animal|cat", "animal|dog", "plant|rose"],
        [f"{colour} {thing}" for colour in ("red", "blue", "grey") for thing in "xyz"],
        ["3+3", "3+4", "4+3", "4+4"],
        ["0.5", "1.5", "2.5"] * 3,
        ["1", "5", "1,5", "1,000"] * 2,
    ],
)
def test_these_are_one_class_each(labels):
    assert source(labels).labels == labels


@pytest.mark.parametrize(("point", "unit"), [(".", ""), (",", ""), (".", " kg")])
def test_measurements_are_refused(point, unit):
    with pytest.raises(UdaError, match="line 2: labels such as 1.49 .* uda classifies"):
        source([f"{1.49 + 0.57 * n:.2f}".replace(".", point) + unit for n in range(12)])


def test_an_answer_that_lists_classes_adds_none():
    with pytest.raises(UdaError, match="multi-label"):
        spell("keyboard|mug", ["keyboard", "mug"], may_add=True)
    assert spell("keyboard/mug", ["keyboard/mug", "keyboard", "mug"], True) == "keyboard/mug"


@pytest.mark.parametrize("slip", ["bike.", "bike,", "bike?", "(bike)", "Bike!"])
def test_stray_punctuation_is_named(slip, caplog):
    domain = source(["bike", "bike", "mug", slip])
    check_task(Task(domain, domain), Path("cache"))
    assert "named alike" in caplog.text and repr(slip) in caplog.text
