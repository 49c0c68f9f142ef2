"""The examples of the docs, and the notebooks, as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image
from support import ROOT, command, read_csv, result, write_images

import uda


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def two_folders(domains, tmp_path, monkeypatch):
    shutil.copytree(domains / "source", "labelled")
    shutil.copytree(domains / "target", "new_camera")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "docs-cache"))
    monkeypatch.setenv("HF_HOME", str(Path.home() / ".cache/huggingface"))


def test_from_two_folders_to_onnx():
    for folder in Path("new_camera").iterdir():
        folder.rename(folder.with_name(f"site {folder.name}"))
    (walkthrough,) = blocks("own-images.md", "bash")
    trained, *_ = (command(*shlex.split(line)[1:]) for line in walkthrough.splitlines())
    assert "predictions changed" in trained.out
    assert result("runs/first")["target_accuracy"] is None
    assert "Verdict: " in trained.out and Path("evaluation.json").exists()
    assert "Compared with source only" in Path("runs/first/report.html").read_text()
    own, again = read_csv("runs/first/predictions.csv"), read_csv("predictions.csv")
    assert [row["prediction"] for row in own] == [row["prediction"] for row in again]
    Image.open(again[0]["path"]).save("photo.jpg", format="png")
    exec(blocks("shipping.md", "python")[0], names := {})
    (exact,) = uda.load("runs/first", embedding="float32").predict("photo.jpg")
    assert names["classify"]("photo.jpg")["class"] == exact.prediction


def test_from_three_folders_to_a_tuned_table():
    """The page's commands, with a small backbone, two steps and one seed."""
    for seed, domain in enumerate(("shop", "desk", "street")):
        for colour, name in enumerate(("ant", "bee")):
            write_images(Path("photos", domain, name), 10, colour, seed)
    small = "backbone=python", "backbone.name=tiny.Quarters", "dataset.image_size=8"
    small += "trainer.max_steps=2", "seed=0"
    for line in "".join(blocks("tuning.md", "bash")).splitlines():
        words = shlex.split(line)[1:]
        command(*words, *(small if words[0] == "train" else ()))
    plain, dann, *chosen = read_csv("runs/results.csv")
    assert (plain["Method"], dann["Method"]) == ("source only", "DANN")
    assert (
        float(dann["Gain interval low"]) <= float(dann["Gain"]) <= float(dann["Gain interval high"])
    )
    assert [row["Tried"] for row in chosen] == 12 * ["2"]
    assert "Gain interval" in Path("runs/results.tex").read_text()
    assert read_csv("search/results.csv")[-1]["Tried"] == "4"


@pytest.mark.parametrize(
    ("number", "printed"), [(0, r"ant00.png (ant|bee|cat) [01]\.\d"), (1, "^(ant|bee|cat)$")]
)
def test_the_python_examples(number, printed, capsys):
    exec(blocks("python.md", "python")[number], {})
    assert re.search(printed, capsys.readouterr().out)


def test_the_example_with_a_plain_trainer():
    exec(blocks("python.md", "python")[2], names := {})
    trainer = names["data"].trainer
    assert trainer.global_step == 4
    assert trainer.lightning_module.anchors[0].class_means.abs().sum(dim=1).all()


def test_a_method_a_dataset_and_a_backbone_from_outside(monkeypatch, tmp_path):
    for text in blocks("python.md", "(?:python|yaml)"):
        if text.startswith("# "):
            (path := Path(text.split()[1])).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    command(*shlex.split(*blocks("python.md", "bash"))[2:])
    (run,) = Path("runs").iterdir()
    assert (result(run)["method"], result(run)["dataset"]) == ("minimum_entropy", "cameras")
    assert read_csv(run / "metrics.csv")[0]["loss/entropy"]
    assert len(list(uda.predict(run, "new_camera", trust="my_lab.Shallow"))) == 21


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, (page, anchor)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path):
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
