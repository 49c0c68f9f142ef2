"""Everything that a plain Trainer offers, with no Hydra and no run folder."""

import lightning
import numpy as np
import pytest
import torch
from PIL import Image
from test_methods import build
from torch.utils.data import DataLoader

from uda import UdaError
from uda.data import PairedDataModule, Preprocessing, read_domain
from uda.methods import DANN, RSDA, SourceOnly


def trainer(**options):
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    return lightning.Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **options)


def paired(source, target, **options):
    sizes = {"batch_size": 6, "steps_per_epoch": 10, "preprocessing": Preprocessing(8, 8)}
    return PairedDataModule(read_domain(source), read_domain(target), **sizes, **options)


def test_validate_test_and_predict_take_their_splits_or_the_target(domains):
    data, method = paired(domains / "source", domains / "target"), build(RSDA)
    (own := trainer(max_steps=30)).fit(method, data)
    logits = torch.cat(own.predict(method, data))
    torch.testing.assert_close(logits, method.evaluate(data.splits["target"].inputs).logits)
    assert logits.argmax(dim=1).tolist() == data.splits["target"].labels.tolist()
    assert own.validate(method, data)[0]["val/accuracy"] == 1
    wrong = read_domain(domains / "target").relabelled(21 * ["ant"])
    other = paired(domains / "source", domains / "target", target_test=wrong, holdout=0.2)
    assert own.test(method, other)[0]["test/accuracy"] == pytest.approx(1 / 3)
    assert sum(len(batch.labels) for batch in other.val_dataloader()) == 6


def test_feature_files_go_the_same_way_and_an_unlabelled_target_gets_scores():
    labels = np.arange(30) % 3
    rows = (4 * np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.3, (30, 3))).astype("f")
    np.savez("a.npz", features=rows, labels=labels)
    np.savez("b.npz", features=rows + 0.1)
    data = paired("a.npz", "b.npz")
    (own := trainer(max_steps=30)).fit(method := DANN(data.feature_width, 3), data)
    assert torch.cat(own.predict(method, data)).argmax(dim=1).tolist() == labels.tolist()
    (scores,) = own.test(method, data)
    assert "test/accuracy" not in scores and scores["test/effective_classes"] > 2.9


def test_ten_bit_images_get_their_range(tmp_path):
    for name in ("a", "b"):
        (folder := tmp_path / "deep" / name).mkdir(parents=True)
        for number in range(2):
            Image.fromarray(np.full((8, 8), 1023 - number, np.uint16)).save(
                folder / f"{number}.png"
            )
    data = paired(tmp_path / "deep", tmp_path / "deep")
    assert data.splits["source"].inputs.squares([0]).min() == 255
    assert data.decoding.integer_range == (0, 1023)


def test_seed_everything_changes_the_batches_and_the_dropout(domains, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0"), monkeypatch.setenv("PL_SEED_WORKERS", "0")

    def weights(seed, of_data=None, of_method=None):
        lightning.seed_everything(seed)
        method = build(SourceOnly, seed=of_method)
        data = paired(domains / "source", domains / "target", seed=of_data)
        trainer(max_steps=2).fit(method, data)
        return method.head.classifier.weight

    assert weights(1).equal(weights(1))
    assert not weights(1, of_data=0).equal(weights(2, of_data=0))
    assert not weights(1, of_method=0).equal(weights(2, of_method=0))


def test_a_time_limit_alone_gives_the_schedules_a_length(domains):
    data, method = paired(domains / "source", domains / "target"), build(RSDA)
    (own := trainer(max_time={"seconds": 1})).fit(method, data)
    assert 0 < own.global_step <= method.total_steps == own.max_steps
    with pytest.raises(UdaError, match="Set max_steps"):
        trainer(max_epochs=-1).fit(method, data)


def test_a_dataloader_is_refused_with_the_way():
    with pytest.raises(UdaError, match="PairedDataModule.*from_dataset"):
        trainer(max_steps=1).fit(build(RSDA), DataLoader([(torch.zeros(3, 8, 8), 0)]))
