"""Terms, schedules and augmentation, as they are typed on the command line."""

import json
from pathlib import Path

import pytest
import torch
from support import adapt, arguments, assert_same_run, command, read_csv, result
from test_extending import import_from_here
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from uda import UdaError
from uda.data import Domain
from uda.methods.terms import TERMS

JITTER = {"_target_": "torchvision.transforms.v2.ColorJitter", "brightness": 0.5}


def test_every_term_and_recipe_resumes_exactly_with_other_workers(domains):
    args = [
        *arguments(domains, "cdan"),
        *(f"method.terms.{name}=0.01" for name in TERMS),
        *("method.optimizer=adamw", "method.lr_schedule=cosine", "method.lr_warmup=0.25"),
        *(f"dataset.augment.{key}={value}" for key, value in JITTER.items()),
    ]
    command(*args, "run_dir=whole")
    command(*args, "run_dir=broken", expect=143, TRIPWIRE="SIGTERM loss/total 6")
    command(*args, "run_dir=broken", "dataset.num_workers=1")
    assert_same_run("whole", "broken")
    first = read_csv("whole/metrics.csv")[0]
    assert all(first[f"loss/{name}"] for name in TERMS) and float(first["lr"]) == 0.0025
    assert result("whole")["title"].startswith("CDAN+E + BSP + CORAL + entropy + SAFN + MCC")
    assert "finished earlier" in command("train", "-cp", "whole", "run_dir=whole").out


def test_they_change_the_run_and_join_its_identity_only_when_set(domains):
    unset = {"method__terms": {"mcc": None}, "method__lr_warmup": 0}
    plain, same = (adapt(domains, "dann", trainer__max_steps=1, **own) for own in ({}, unset))
    assert same.skipped and same.folder == plain.folder
    assert not any(
        word in (plain.folder / "identity.json").read_text() for word in ("terms", "aug")
    )
    other = adapt(domains, "dann", trainer__max_steps=1, dataset__augment=JITTER)
    losses = (read_csv(run.folder / "metrics.csv")[0]["loss/source"] for run in (plain, other))
    assert next(losses) != next(losses)


def test_editing_a_term_or_a_transform_of_ones_own_makes_another_run(domains):
    def is_skipped(power, divisor, comment):
        Path("own.py").write_text(
            f"def size(target):  # {comment}\n    return (target.logits ** {power}).mean()\n"
            f"def dim():\n    return lambda image: image // {divisor}\n"
        )
        own = "method.terms.size._target_=own.size", "method.terms.size.weight=0.1"
        args = *arguments(domains, "mcc"), *own, "dataset.augment._target_=own.dim"
        outcome = command(*args, "trainer.max_steps=1", before=import_from_here)
        return "finished earlier" in outcome.out

    edits = (2, 2, "first"), (2, 2, "second"), (4, 2, "first"), (2, 3, "first")
    assert [is_skipped(*edit) for edit in edits] == [False, True, False, False]
    identity = json.loads(next(Path("runs").glob("*/identity.json")).read_text())
    assert identity["method.terms.size"] == 0.1


def test_cached_features_refuse_an_augmentation_and_a_frozen_backbone_takes_it(domains):
    frozen = {"backbone__frozen": True, "dataset__augment": JITTER, "trainer__max_steps": 1}
    with pytest.raises(UdaError, match="dataset.augment.*backbone.cache_features=false"):
        adapt(domains, "source_only", **frozen)
    assert not Path("runs").exists()
    assert adapt(domains, "source_only", backbone__cache_features=False, **frozen).result["steps"]


def test_a_datasets_own_random_transform_is_refused(domains):
    torch.manual_seed(0)
    assert len(Domain.from_dataset(ImageFolder(domains / "source", v2.CenterCrop(8)))) == 30
    with pytest.raises(UdaError, match="dataset.augment"):
        Domain.from_dataset(ImageFolder(domains / "source", v2.RandomHorizontalFlip()))
