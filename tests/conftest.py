import gc
import os
from pathlib import Path

# Two test processes share two cores, and results are bit-exact only for one number of threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

import pytest
import tiny  # noqa: F401 - A model on one of its backbones then needs no trust=.
from support import write_domains


def pytest_collection_finish():
    gc.freeze()  # Or every collection of garbage searches the imported libraries again.


@pytest.fixture(scope="session")
def domains(tmp_path_factory):
    """Three classes of tiny images under source/ and target/. Tests must not change them."""
    return write_domains(tmp_path_factory.mktemp("domains"))


@pytest.fixture
def own_domains(tmp_path):
    """The same, for a test to change."""
    return write_domains(tmp_path / "data")


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "wandb-cache"))
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "wandb-data"))
