"""The package as users install it."""

import ast
import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import colours
import pytest
from support import ROOT, result

LAYERS = [
    "storage",
    "functional",
    "networks",
    "data",
    "answers",
    "features",
    "evaluation",
    "recipe",
    "callbacks",
    "methods",
    "inference",
    "runs",
    "reports",
    "review",
    "commands",
]
PIP = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"


def imports_of(layer):
    for file in (ROOT / "uda" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield file.name, getattr(node, "module", node.names[0].name)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    forbidden = [f"uda.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]]
    forbidden += ["uda.api"] * (layer != "commands")
    forbidden += ["hydra"] * (layer not in ("runs", "commands"))
    if layer == "reports":  # They read finished folders alone, and the images that those name.
        forbidden += ["uda.methods", "uda.inference", "uda.runs"]
    assert not [pair for pair in imports_of(layer) if pair[1].startswith(tuple(forbidden))]


@pytest.fixture
def source(tmp_path):
    for name in ("uda", "conf"):
        shutil.copytree(
            ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def install_and_adapt(requirement, source, domains):
    subprocess.run([*PIP, "--target", "installed", requirement], check=True)
    shutil.rmtree(source)
    # -S ignores .pth files, and with them the editable install that would hide a missing file.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(["installed", str(ROOT / "tests"), *site.getsitepackages()])
    }
    args = "adapt", domains / "source", domains / "target", *colours.settings()
    args += ("run_dir=run",)
    subprocess.run([sys.executable, "-S", "installed/bin/uda", *args], env=environment, check=True)
    assert result("run")["target_accuracy"] == 1
    assert (
        f"Verdict: <span>{result('run')['verdict']}</span>" in Path("run/report.html").read_text()
    )


def test_a_wheel_holds_every_file_and_adapts(source, domains):
    files = {str(path.relative_to(source)) for path in source.glob("*/**/*") if path.is_file()}
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source], check=True
    )
    (wheel,) = Path("dist").glob("*.whl")
    expected = {name if name.startswith("uda/") else f"uda/{name}" for name in files}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())
    install_and_adapt(wheel, source, domains)


def test_an_install_from_a_git_url_adapts(source, domains):
    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for args in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        subprocess.run([*git, *args], check=True)
    install_and_adapt(f"git+{source.as_uri()}", source, domains)
