"""What leaves the machine, and what a checkpoint can make it do."""

import os
import shlex
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import colours
import pytest
import torch
import transformers as hf
from support import TINY, adapt, arguments, command, read_csv

import uda
from uda.methods import SourceOnly

SWITCHES = "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "WANDB_ERROR_REPORTING"
OWN_BACKBONE = """
from pathlib import Path
from tiny import Plain

Path("imported").touch()


class Own(Plain):
    pass
"""


def test_telemetry_is_off_before_any_library_is_imported():
    code = f"import os, uda; print(*map(os.environ.get, {SWITCHES}))"
    plain = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    printed = subprocess.check_output([sys.executable, "-c", code], env=plain, text=True)
    assert printed.split() == ["1", "1", "false"]


def test_wandb_is_told_no_path_host_or_command_line_and_a_group_that_it_takes(own_domains):
    long = "x" * 130
    command(*arguments(own_domains, "source_only"), "logger=wandb", f"experiment_name={long}")
    (folder,) = Path("runs").glob("*/wandb/offline-run-*")
    sent = b"".join(
        file.read_bytes() for file in [*folder.glob("*.wandb"), *folder.glob("files/*.*")]
    )
    assert b"batch_size" in sent and f"{long}/source-target".encode() not in sent
    host = socket.gethostname()  # With its length or quotes, since a short one turns up by chance.
    hosts = chr(len(host)) + host, f'"{host}"', f": {host}\n"
    for secret in (str(own_domains), os.path.abspath("runs"), sys.prefix, "logger=wandb", *hosts):
        assert secret.encode() not in sent


def publish_a_transformer():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
    hf.Dinov2Model(hf.Dinov2Config(image_size=8, **sizes)).save_pretrained("hub")
    hf.BitImageProcessor().save_pretrained("hub")
    return TINY | {"backbone.name": os.path.abspath("hub"), "backbone.pretrained": True}


def test_a_report_a_model_and_its_exports_show_no_absolute_path(own_domains):
    settings = publish_a_transformer() | {"report": True, "trainer.max_steps": 1}
    settings["backbone.weights"] = os.path.abspath("hub/model.safetensors")
    pair = own_domains / "source", own_domains / "target"
    run = uda.adapt(*pair, method="source_only", backbone="huggingface", settings=settings)
    for name in ("model.onnx", "model.pt2"):
        command("export", f"checkpoint={run.folder}", f"output={name}")
    contents = [(run.folder / "report.html").read_bytes(), Path("model.onnx").read_bytes()]
    for archive in map(zipfile.ZipFile, (run.checkpoint, "model.pt2")):
        contents += map(archive.read, archive.namelist())
    for place in (Path.cwd(), Path(torch.__file__).parents[1], Path(uda.__file__).parent):
        assert not any(str(place).encode() in content for content in contents)


def from_here():
    sys.path.insert(0, os.getcwd())


@pytest.mark.parametrize("name", ["predict", "evaluate", "export", "adapt", "check"])
def test_a_model_imports_the_users_backbone_only_by_the_setting_that_is_printed(domains, name):
    stored = torch.load(
        adapt(domains, backbone__name="tiny.Plain", trainer__max_steps=1).checkpoint
    )
    stored["hyper_parameters"]["backbone"]["origin"]["name"] = "mine.Own"
    torch.save(stored, "model.ckpt")
    Path("mine.py").write_text(OWN_BACKBONE)
    args = [name, "model.ckpt", domains / "target", *colours.settings()]
    if name not in ("adapt", "check"):
        images = "output=model.pt2" if name == "export" else f"images={domains / 'target'}"
        args = [name, "checkpoint=model.ckpt", images]
    refusal = command(*args, before=from_here, expect=1).err
    assert not Path("imported").exists()
    (setting,) = shlex.split(refusal.partition(" add ")[2].partition(" to the command")[0])
    command(*args, setting, before=from_here)
    assert Path("imported").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s["hyper_parameters"]["backbone"]["origin"].update(name="mine.Own"),
        lambda s: s["hyper_parameters"]["backbone"]["origin"].update(
            library="timm", name="hf-hub:a/b"
        ),
        lambda s: s["hyper_parameters"].update(_instantiator="mine.Own"),
        lambda s: s.update(method="mine.Own", head=None),
    ],
)
def test_no_name_in_a_checkpoint_is_imported_or_fetched(domains, change, monkeypatch):
    stored = torch.load(adapt(domains, "source_only", trainer__max_steps=1).checkpoint)
    change(stored)
    torch.save(stored, "model.ckpt")
    Path("mine.py").write_text(OWN_BACKBONE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a request was made"))
    refusals = []
    for load in (uda.load, SourceOnly.load_from_checkpoint):
        try:
            load("model.ckpt")
        except uda.UdaError as error:
            refusals.append(error)
    assert not Path("imported").exists()
    assert refusals or "_instantiator" in stored["hyper_parameters"], "that key is only dropped"


def test_a_stored_attention_kernel_is_not_fetched(domains, monkeypatch):
    pair, settings = (domains / "source", domains / "target"), publish_a_transformer()
    run = uda.adapt(*pair, method="source_only", backbone="huggingface", settings=settings)
    stored = torch.load(run.checkpoint)
    config = stored["hyper_parameters"]["backbone"]["origin"]["config"]["model"]
    config["attn_implementation"] = "someone/kernel"
    torch.save(stored, "model.ckpt")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a request was made"))
    own = [row["prediction"] for row in read_csv(run.folder / "predictions.csv")]
    assert [p.prediction for p in uda.predict("model.ckpt", pair[1])] == own
