"""From a checkpoint alone to predictions and exported models."""

import json
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image
from support import (
    ROOT,
    TINY,
    VARIANTS,
    adapt,
    command,
    read_csv,
    state,
)

import uda
from uda import methods
from uda.inference.export import export


def documented_inputs(paths, settings):
    """The preprocessing as a user without uda would write it."""
    resize, size = settings["resize"], settings["size"]
    start, images = (resize - size) // 2, []
    for path in paths:
        image = Image.open(path).convert("RGB").resize((resize, resize), Image.BILINEAR)
        images.append(np.asarray(image)[start : start + size, start : start + size] / 255)
    return (
        ((np.stack(images) - settings["mean"]) / settings["std"]).transpose(0, 3, 1, 2).astype("f4")
    )


def assert_agrees(probabilities, classes, predictions):
    expected = [[dict(prediction.top)[name] for name in classes] for prediction in predictions]
    np.testing.assert_allclose(probabilities, expected, atol=1e-4, rtol=0)


def assert_onnx_agrees(path, predictions):
    session = onnxruntime.InferenceSession(path)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    for some in (predictions, predictions[:1]):
        images = documented_inputs([p.path for p in some], metadata["preprocessing"])
        assert_agrees(session.run(None, {"images": images})[0], metadata["classes"], some)


@pytest.mark.parametrize(
    ("variant", "frozen"),
    [(name, False) for name in VARIANTS if name != "rsda_staged"]
    + [(name, True) for name in ("self_training", "rsda", "drmea", "mcd", "fixmatch")],
)
def test_predict_repeats_the_run_and_onnx_repeats_predict(domains, variant, frozen):
    run = adapt(domains, variant, backbone__frozen=frozen, trainer__max_steps=5)
    model = uda.load(run.checkpoint)
    predictions = list(model.predict(domains / "target", top_k=3))
    for own, again in zip(read_csv(run.folder / "predictions.csv"), predictions, strict=True):
        assert (own["path"], own["prediction"]) == again[:2]
        assert float(own["confidence"]) == pytest.approx(again.confidence, abs=1e-5)
    export(model, "model.onnx")
    assert_onnx_agrees("model.onnx", predictions)
    assert any(name.startswith("backbone.") for name in state(run.folder, "last")) != frozen


@pytest.mark.parametrize(
    ("variant", "cls"),
    [("rsda_mstn", methods.RSDAMSTN), ("drmea", methods.DRMEA), ("dann", methods.DANN)],
)
@pytest.mark.parametrize("name", ["model", "last"])
def test_load_from_checkpoint(domains, variant, cls, name):
    folder = adapt(domains, variant).folder
    method = cls.load_from_checkpoint(folder / f"checkpoints/{name}.ckpt", weights_only=True)
    torch.testing.assert_close(dict(method.state_dict()), dict(state(folder, name)), rtol=0, atol=0)
    assert method.classes == ["ant", "bee", "cat"]


def test_a_hugging_face_model_deploys_without_its_data_or_original_weights(own_domains):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
    transformers.Dinov2Model(transformers.Dinov2Config(image_size=16, **sizes)).save_pretrained(
        "hub"
    )
    transformers.BitImageProcessor(image_mean=[0.1] * 3, image_std=[0.2] * 3).save_pretrained("hub")
    settings = TINY | {"backbone.name": "hub", "backbone.pretrained": True, "backbone.frozen": True}
    settings |= {"second_opinion.library": "python", "second_opinion.name": "tiny.Bands"}
    run = uda.adapt(
        own_domains / "source",
        own_domains / "target",
        method="source_only",
        backbone="huggingface",
        settings=settings,
    )
    expected = list(uda.predict(run.checkpoint, own_domains / "target", 3))
    from_last = uda.predict(run.folder / "checkpoints/last.ckpt", own_domains / "target")
    assert [p.prediction for p in from_last] == [p.prediction for p in expected]
    shutil.copy(run.checkpoint, "model.ckpt")
    for folder in ("hub", "cache", "runs", own_domains / "source"):
        shutil.rmtree(folder)

    command("predict", "checkpoint=model.ckpt", f"images={own_domains}/target", "top_k=2")
    rows = read_csv("predictions.csv")
    assert list(rows[0]) == ["path", "prediction", "confidence", "prediction_2", "confidence_2"]
    assert [row["prediction_2"] for row in rows] == [p.top[1][0] for p in expected]
    assert command("export", "checkpoint=model.ckpt").err == ""
    assert_onnx_agrees("model.onnx", expected)

    command("export", "checkpoint=model.ckpt", "output=model.pt2")
    program = torch.export.load(
        "model.pt2", extra_files=(extra := {"classes": "", "preprocessing": ""})
    )
    assert json.loads(extra["preprocessing"])["mean"] == [0.1] * 3
    for some in (expected, expected[:1]):
        images = documented_inputs([p.path for p in some], json.loads(extra["preprocessing"]))
        probabilities = program.module()(torch.from_numpy(images)).detach()
        assert_agrees(probabilities, json.loads(extra["classes"]), some)


def test_predict_streams_and_takes_a_single_image(own_domains):
    model = uda.load(adapt(own_domains).folder)
    stream = model.predict(own_domains / "target")
    assert next(stream).prediction == "ant"
    (own_domains / "target/cat/cat06.png").write_text("broken only now")
    with pytest.raises(uda.UdaError, match="cat06.png: not an image"):
        list(stream)
    path = own_domains / "target/bee/bee00.png"
    for images in (path, [path], Image.open(path)):
        assert [p.prediction for p in model.predict(images)] == ["bee"]


def test_an_unreadable_image_does_not_cost_the_other_predictions(own_domains):
    args = "predict", f"checkpoint={adapt(own_domains).checkpoint}", f"images={own_domains}/target"
    (own_domains / "target/ant/bad.jpg").touch()
    assert "bad.jpg: an empty file" in command(*args, expect=1).err
    assert len(read_csv("predictions.csv")) == 21
    assert "Left out 1" in command(*args, "skip_unreadable=true").err


def test_a_later_format_is_refused(domains):
    checkpoint = torch.load(adapt(domains).checkpoint) | {"format_version": 99}
    torch.save(checkpoint, path := Path("later.ckpt"))
    with pytest.raises(uda.UdaError, match="format 99"):
        uda.load(path)


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))


def test_all_the_metadata_of_an_int8_export_is_json(domains):
    run = adapt(domains, "source_only", backbone__name="tiny.Mixer", trainer__max_steps=1)
    command("export", f"checkpoint={run.folder}", "int8=true")
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert {key: json.loads(v) for key, v in metadata.items()}["classes"] == ["ant", "bee", "cat"]


def test_a_calibrated_program_moves_between_devices_and_a_full_disk_is_an_error():
    args = "export", f"checkpoint={ROOT / 'tests/fixtures/format_2_release/best'}", "output=m.pt2"
    assert "Cannot write" in command(*args, before=fill_the_disk, expect=1).err
    command(*args)
    program = torch.export.load("m.pt2").module().to("meta")
    assert program(torch.zeros(3, 3, 18, 18, device="meta")).shape == (3, 3)
