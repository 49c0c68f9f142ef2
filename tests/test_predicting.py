"""What `uda predict` and `uda export` say and do once a model is made."""

import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from colours import paint, run, write_table
from support import command, read_csv

import uda
from uda.features.views import View
from uda.inference.sorting import Sorter
from uda.networks import Backbone
from uda.networks.backbones import streams


@pytest.fixture
def model():
    paint("source"), paint("target", count=30, tint=15)
    return run(recipe="best", run_dir="run")


def predict(images, *settings, **how):
    return command("predict", "checkpoint=run", f"images={images}", *settings, **how)


def test_it_counts_the_classes_and_warns_only_of_unlike_images(model):
    said = predict(paint("next", count=4, tint=15, seed=1))
    assert "blue (4), green (4), red (4)" in said.out and "unlike" not in said.out + said.err
    assert "accept" not in read_csv("predictions.csv")[0]
    assert "12 of these 12 images are unlike" in predict(paint("other", ["white"])).err


def audited(run="run"):
    paths = [row["path"] for row in read_csv(f"{run}/audit.csv")]
    answers = write_table("answers.csv", [(path, Path(path).parent.name) for path in paths])
    return uda.audit(run, answers)["accept"]


def accepted():
    return {
        Path(row["path"]).name for row in read_csv("predictions.csv") if row["accept"] == "true"
    }


def test_an_audited_rule_accepts_only_images_like_the_audited(model):
    assert audited()["coverage"] == 1
    said, alone = predict("target").out, accepted()
    assert len(alone) > 70 and f"{len(alone)} are marked `accept`" in said
    assert "None is accepted" in predict(paint("other", ["white"])).out and not accepted()


def test_a_minority_of_unlike_images_is_not_accepted_and_is_sorted_apart(model):
    audited(), paint("new", count=20, tint=15, seed=1)
    paint("new", ["red"], count=20, tint=-45)  # It is sure of these, which take red's place.
    said = predict("new", "sort_into=sorted")
    assert len(accepted()) > 30 and not any("red" in name for name in accepted())
    assert "are unlike those, and so are not accepted" in said.out and "unlike" not in said.err
    assert {path.name for path in Path("sorted").glob("*/*.png")} == accepted()
    assert len(list(Path("sorted/_not_accepted/red").iterdir())) == 20


def test_a_model_that_cannot_tell_unlike_images_accepts_none(model):
    stored = torch.load(model.checkpoint)
    torch.save(stored | {"statistics": {}}, model.checkpoint)
    audited()
    assert "cannot tell" in predict("target").out and not accepted()


def test_only_new_or_changed_images_are_embedded(model, monkeypatch):
    shutil.copy("target/red/red00.png", "target/blue/blue00.png")
    paint("target", ["yellow"], count=2)
    loaded, seen, features = uda.load("run"), [], View.features
    afresh = list(loaded.predict("target", cache_dir="empty"))
    monkeypatch.setattr(View, "features", lambda v, x: seen.append(len(x)) or features(v, x))
    cached = list(loaded.predict("target", cache_dir="cache"))
    assert sum(seen) == 2 * 2 and cached[0].prediction == "red"
    assert [p[:2] for p in cached] == [p[:2] for p in afresh]
    assert [p.confidence for p in cached] == pytest.approx([p.confidence for p in afresh], abs=1e-5)


def test_sorting_copies_and_never_overwrites(model):
    paint("new/a", ["red"], count=1, tint=15), paint("new/b", ["red"], count=1, tint=15, seed=1)
    (mine := Path("sorted/red/red00.png")).parent.mkdir(parents=True)
    mine.write_text("mine")
    for _ in range(2):
        predict("new", "sort_into=sorted")
    copies = {path.name: path.read_bytes() for path in Path("sorted").rglob("*.*")}
    assert copies == {
        "red00.png": b"mine",
        "red00 (2).png": Path("new/a/red/red00.png").read_bytes(),
        "red00 (3).png": Path("new/b/red/red00.png").read_bytes(),
    }
    assert "taken for new images" in predict("new", "sort_into=new/sorted", expect=1).err


def test_copies_that_another_model_has_sorted_elsewhere_are_named(model):
    predict("target", "sort_into=sorted")
    Path("sorted/red/red00.png").rename("sorted/blue/red00 (2).png")
    before = sorted(Path("sorted").rglob("*"))
    said = predict("target", "sort_into=sorted", expect=1).err
    assert "holds 1 of these images in other folders" in said and "blue/red00 (2).png" in said
    assert sorted(Path("sorted").rglob("*")) == before


def test_a_class_name_stays_one_folder_of_its_own():
    places = Sorter(Path("out"), ["../up", "a/b", "a_b", "Cat", "cat", ".."]).places.values()
    assert [place.parent for place in places] == [Path("out")] * 6
    assert len({place.name.lower() for place in places} - {"..", "."}) == 6


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_export_gives_the_size_and_the_time(model, name):
    said = command("export", "checkpoint=run", f"output={name}").out
    size, _ = re.search(r"It is ([\d.]+) MB, and takes ([\d.]+) ms an image", said).groups()
    assert float(size) == round(Path(name).stat().st_size / 1e6, 1)


@pytest.mark.skipif(not streams.HAS_ONEDNN, reason="needs oneDNN")
def test_streams_give_the_networks_features_and_follow_its_weights(monkeypatch):
    monkeypatch.setattr(streams, "MIN_WEIGHTS", 0)
    monkeypatch.setattr(streams, "IS_FASTER", True)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.SiglipVisionConfig(**sizes, num_hidden_layers=2, image_size=32)
    for name in "ab":
        transformers.SiglipVisionModel(config).save_pretrained(name)
        transformers.BitImageProcessor().save_pretrained(name)
    backbone, other = (
        Backbone.create("huggingface", str(Path(name).absolute()), frozen=True, image_size=32)
        for name in "ab"
    )
    images = torch.randn(3, 3, 32, 32)
    assert streams.suits_streams(backbone, images.device)
    torch.testing.assert_close(backbone.infer(images), backbone(images), atol=1e-4, rtol=1e-4)
    assert torch.equal(backbone.infer(images)[1:2], backbone.infer(images[1:2]))
    backbone.load_state_dict(other.state_dict())
    torch.testing.assert_close(backbone.infer(images), other(images), atol=1e-4, rtol=1e-4)
