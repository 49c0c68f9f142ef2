"""From a run to a small model, and on to a file that runs without uda."""

import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import onnx
import pytest
import torch
from colours import paint, run, write_table
from forked_ranks import fork_ranks
from support import ROOT, assert_same_weights, command, read_csv, result

import uda
from uda import UdaError
from uda.data import Sample
from uda.inference.evaluate import paired_interval

STUDENT = {"backbone": "python", "backbone.name": "tiny.Net", "backbone.pretrained": False}
STUDENT |= {"dataset.image_size": 8, "dataset.steps_per_epoch": 40, "method.lr": 0.01}
STUDENT |= {"trainer.accelerator": "cpu", "cache_dir": "cache", "report": False}
TYPED = [f"{key}={value}" for key, value in STUDENT.items()]
NO_TORCH = "import sys, uda.commands.main as m; m.main(); assert 'torch' not in sys.modules"


def colour_of(row):
    return Path(row["path"]).parent.name


def answered(folder, form, count):
    rows = read_csv(Path(folder, form))[:count]
    return write_table(
        f"{Path(folder).name}-{form}", [(row["path"], colour_of(row)) for row in rows]
    )


def served(model, files):
    """By the docs' own code, in a Python that has only ONNX Runtime, NumPy and Pillow."""
    (site := Path("site")).mkdir()
    for name in ("onnxruntime", "numpy", "PIL"):
        home = Path(find_spec(name).origin).parent
        for part in (home, *home.parent.glob("numpy.libs"), *home.parent.glob("pillow.libs")):
            (site / part.name).exists() or (site / part.name).symlink_to(part)
    text = (ROOT / "docs/shipping.md").read_text()
    Path("classify.py").write_text((code := re.findall(r"(?s)```python\n(.*?)```", text))[0])
    Path("serve.py").write_text(code[1].replace("8000", "0"))
    assert len(code[1].splitlines()) <= 20 and Path(model).exists()
    call = sys.executable, "-S", "-u", "serve.py"
    with subprocess.Popen(
        call, env={"PYTHONPATH": "site"}, stdout=subprocess.PIPE, text=True
    ) as own:
        try:
            address, opener = own.stdout.readline().split()[-1], build_opener(ProxyHandler({}))
            return [json.load(opener.open(address, Path(file).read_bytes())) for file in files]
        finally:
            own.kill()


def test_from_two_folders_through_answers_and_an_audit_to_a_file_that_stands_alone():
    paint("source"), paint("target", count=70, tint=15), paint("more", count=9, tint=15, seed=3)
    first = run(run_dir="runs/first").folder
    answers = answered(first, "review.csv", 10)
    teacher = run(run_dir="runs/taught", dataset__target_labelled=answers, follows=first).folder
    uda.audit(teacher, answered(teacher, "audit.csv", 70), precision=0.9)
    said = command("distill", teacher, "images=more", *TYPED, "run_dir=runs/small")
    assert "100.0% of 70 images that it never saw" in said.out and "Verdict: reliable" in said.out
    assert "learns from 203 images in 80 steps" in said.err and "far below its teacher" in said.err
    learnt = uda.load("runs/small").learnt_from["answers"]
    audited = {row["path"] for row in read_csv(teacher / "audit.csv")}
    for file in (*Path("target").absolute().rglob("*.png"), *Path("more").rglob("*.png")):
        assert (Sample(str(file)).content.hex() in learnt) != (str(file) in audited)

    (
        paint("new", ["red", "green", "blue"], count=6, tint=15, seed=5),
        paint("new", ["cyan"], count=3),
    )
    command("export", "checkpoint=runs/small", "accept=true")
    command("export", "checkpoint=runs/small", "output=alone.ckpt")
    subprocess.run(
        [sys.executable, "-c", NO_TORCH, "predict", "checkpoint=model.onnx", "images=new"],
        check=True,
    )
    expected = [(row["prediction"], row["accept"] == "true") for row in read_csv("predictions.csv")]
    assert {accepted for _, accepted in expected} == {True, False}
    for model in ("runs/small", "alone.ckpt"):
        command("predict", f"checkpoint={model}", "images=new")
        rows = read_csv("predictions.csv")
        assert [(row["prediction"], row["accept"] == "true") for row in rows] == expected
    assert not any(row["accept"] == "true" for row in rows if colour_of(row) == "cyan")
    replies = served("model.onnx", [row["path"] for row in rows])
    assert [(reply["class"], reply["accept"]) for reply in replies] == expected

    assert "left out" in command("export", "checkpoint=runs/small", "int8=true").out
    assert "accept" not in {entry.key for entry in onnx.load("model.onnx").metadata_props}
    assert (
        "No audit has proved"
        in command("export", f"checkpoint={first}", "accept=true", expect=1).err
    )
    assert not uda.load(run("alone.ckpt", "new").folder).rule
    command("report", "runs")
    own = {row["Folder"]: row for row in read_csv("runs/results.csv") if row["Folder"]}
    small = own["small"]
    assert (small["Parent"], small["Answers"], float(small["Estimate"])) == ("taught", "10", 100)


@pytest.mark.parametrize("more", [[], ["trainer=ddp_cpu"]])
def test_a_killed_student_resumes_exactly(more):
    paint("source"), paint("target", tint=15)
    args = (
        "distill",
        run().folder,
        *TYPED,
        "dataset.steps_per_epoch=5",
        "trainer.log_every_n_steps=1",
        *more,
    )
    options = {"before": fork_ranks}
    command(*args, "run_dir=whole", **options)
    args += "run_dir=broken", "trainer.checkpoint_minutes=0"
    command(*args, expect=-9, TRIPWIRE="SIGKILL loss/total 7", **options)
    assert "Resuming" in command(*args, **options).err
    assert_same_weights("whole", "broken")
    assert (
        "finished earlier"
        in command("train", "--config-path", "whole", "run_dir=whole", **options).out
    )


def test_a_student_keeps_unknown_and_learns_from_all_of_a_sampled_target(caplog):
    paint("source"), paint("target", ["red", "green", "blue", "white"], count=20, tint=15)
    answers = write_table("a.csv", [(f"target/white/white0{n}.png", "unknown") for n in range(3)])
    teacher = run(dataset__target_labelled=answers, dataset__sample=45)
    with caplog.at_level("INFO"):
        student = uda.distill(teacher, settings=STUDENT)
    assert "learns from 101 images" in caplog.text
    assert {one.prediction for one in uda.predict(student.folder, "target/white")} == {"unknown"}


def test_a_teacher_whose_images_are_gone_says_how_to_name_them():
    paint("source"), paint("target", tint=15)
    teacher = run()
    shutil.move("target", "elsewhere")
    with pytest.raises(UdaError, match="is gone.*dataset.target=PLACE"):
        uda.distill(teacher, settings=STUDENT)
    short = STUDENT | {"trainer.max_steps": 1, "dataset.target": "elsewhere"}
    assert result(uda.distill(teacher, settings=short).folder)["method"] == "distill"


def test_other_files_are_refused_as_what_they_are():
    paint("target")
    torch.onnx.export(torch.nn.ReLU().eval(), (torch.zeros(1),), "other.onnx", verbose=False)
    Path("model.pt2").touch(), Path("broken.onnx").write_text("no")
    reasons = {
        "other.onnx": "not written by",
        "model.pt2": "can run code",
        "broken.onnx": "damaged",
    }
    for file, reason in reasons.items():
        assert reason in command("predict", f"checkpoint={file}", "images=target", expect=1).err


def test_two_models_are_compared_image_by_image():
    paint("source"), paint("target", tint=15), paint("two", ["red", "green"])
    new, old = run().folder, run("two").folder
    command("export", f"checkpoint={new}")
    words = "evaluate", "checkpoint=model.onnx", "images=target"
    subprocess.run([sys.executable, "-c", NO_TORCH, *words], check=True)
    assert "so it is better" in command(*words, f"against={old}").out
    scores = json.loads(Path("evaluation.json").read_text())
    assert scores["difference"] == pytest.approx(1 / 3)
    assert [own["difference"] for own in scores["per_class"].values()] == [1, 0, 0]
    assert [row["new"] for row in read_csv("changed.csv")] == 12 * ["blue"]
    # With 12 gained and none lost of 36: 12/38 ± 1.96·√(13 − 144/38)/38.
    assert scores["difference_interval"] == pytest.approx([0.1593, 0.4723], abs=1e-4)
    assert paired_interval(0, 0, 98) == pytest.approx([-0.0196, 0.0196], abs=1e-4)
