"""The package as users install it."""

import ast
import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, result

LAYERS = [
    "functional",
    "networks",
    "data",
    "evaluation",
    "callbacks",
    "methods",
    "runs",
    "commands",
]
PIP = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"


def test_imports_run_one_way_and_only_the_commands_know_hydra():
    for depth, layer in enumerate(LAYERS):
        forbidden = tuple(f"uda.{name}" for name in LAYERS[depth + 1 :])
        forbidden += () if layer == "commands" else ("hydra",)
        for file in (ROOT / "uda" / layer).glob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    module = getattr(node, "module", node.names[0].name)
                    assert not module.startswith(forbidden), file


@pytest.fixture
def source(tmp_path):
    for name in ("uda", "conf"):
        shutil.copytree(
            ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def install_and_train(requirement, source):
    subprocess.run([*PIP, "--target", "installed", requirement], check=True)
    shutil.rmtree(source)
    # -S ignores .pth files, and with them the editable install that would hide a missing file.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(["installed", *site.getsitepackages()])
    }
    args = "train", "trainer.max_steps=2", "run_dir=run", "cache_dir=cache"
    subprocess.run([sys.executable, "-S", "installed/bin/uda", *args], env=environment, check=True)
    assert result("run")["steps"] == 2


def test_a_wheel_holds_every_file_and_trains(source):
    files = {str(path.relative_to(source)) for path in source.glob("*/**/*") if path.is_file()}
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source], check=True
    )
    (wheel,) = Path("dist").glob("*.whl")
    expected = {name if name.startswith("uda/") else f"uda/{name}" for name in files}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())
    install_and_train(wheel, source)


def test_an_install_from_a_git_url_trains(source):
    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for args in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        subprocess.run([*git, *args], check=True)
    install_and_train(f"git+{source.as_uri()}", source)
