"""A hold-out that one subject's images do not cross."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import TINY, command, result

import uda
from uda import UdaError
from uda.data import PairedDataModule, read_domain
from uda.data.batches.sampler import hold_out_subjects

FROZEN = {"backbone.name": "tiny.Quarters", "backbone.frozen": True, "backbone.pretrained": True}
FROZEN |= {"dataset.holdout": 0.25, "dataset.crop": "whole", "trainer.max_epochs": 1}


def write_patients(noise=2, folders=False):
    """Eight, with four near copies each."""
    rng, rows = np.random.default_rng(0), ["path,label,Patient ID"]
    for patient in range(8):
        pixels = rng.integers(10, 245, (2, 2, 3)).repeat(4, 0).repeat(4, 1)
        for number in range(4):
            label = "ab"[patient % 2]
            path = Path("scans", label if folders else "", f"{patient}-{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            copy = pixels + rng.integers(-noise, noise + 1, pixels.shape)
            Image.fromarray(copy.astype("u1")).save(path)
            rows.append(f"{path.relative_to('scans')},{label},{patient}{'.0' * (number % 2)}")
    Path("scans/metadata.csv").write_text("\n".join(rows))


def train(domains, source="scans", **more):
    settings = TINY | FROZEN | {key.replace("__", "."): value for key, value in more.items()}
    target = domains / "target"
    return uda.adapt(source, target, method="source_only", backbone="python", settings=settings)


@pytest.mark.parametrize("seed", range(20))
def test_subjects_stay_whole_and_every_class_trains(seed):
    rng = np.random.default_rng(seed)
    subjects, labels = rng.integers(30, size=200), rng.choice(3, 200, p=[0.8, 0.19, 0.01])
    held = hold_out_subjects(labels, list(map(str, subjects)), 0.25, seed)
    assert not set(subjects[held]) & set(subjects[~held])
    assert set(labels[~held]) == set(labels) and held.mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("folders", [False, True])
def test_a_patient_of_each_class_is_held_out(folders):
    write_patients(folders=folders)
    source = read_domain("scans", "dataset.source", group_column="patient_id")
    held = PairedDataModule(source, source, holdout=0.25).splits["source_validation"].domain
    assert len(held) == 8 and len({Path(s.path).name[0] for s in held.samples}) == 2
    assert set(held.labels) == {"a", "b"}


@pytest.mark.parametrize(("noise", "said"), [(2, "near copies of images in"), (0, "are in")])
def test_copies_across_the_hold_out_are_named_until_they_are_grouped(domains, caplog, noise, said):
    write_patients(noise)
    mixed = train(domains)
    (warning,) = (line for line in caplog.messages if "source_validation images" in line)
    assert f"{said} the source" in warning and "dataset.group_column" in warning
    caplog.clear()
    apart = train(domains, dataset__group_column="Patient ID")
    assert "source_validation images" not in caplog.text and apart.folder != mixed.folder
    assert result(apart.folder)["source_validation_accuracy"] is not None


def test_a_source_without_the_column_is_refused(domains):
    with pytest.raises(UdaError, match="30 source images have none"):
        train(domains, domains / "source", dataset__group_column="patient")
    write_patients()
    said = command("check", "scans", "scans", "dataset.group_column=site é", expect=1).err
    assert "site é" in said and "has only path, label, Patient ID" in said
