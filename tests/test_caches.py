"""The caches of features and of decoded images, and their limit."""

import os
import shutil
from pathlib import Path
from unittest import mock

import colours
import numpy as np
import pyarrow.parquet
import pytest
import torch
from support import adapt, arguments, assert_same_run, command, write_images
from tiny import Counting, Plain

from uda import UdaError
from uda.data import Preprocessing, cache, read_domain
from uda.data.batches.inputs import Pixels
from uda.features.embedder import Embedder
from uda.features.views import View
from uda.networks import Backbone
from uda.progress import progress_bar
from uda.storage.cache_space import CacheSpace

SMALL = Preprocessing(8, 10)


@pytest.fixture
def embed(tmp_path):
    """Embeds images/ and says how many images went through the backbone."""
    write_images(tmp_path / "images", 5, suffix=".bmp")
    backbone, seen = Backbone(Plain(), frozen=True, image_size=8), []
    backbone.register_forward_hook(lambda module, inputs, output: seen.extend(output))

    def embed(folder="images", preprocessing=SMALL):
        seen.clear()
        samples = read_domain(folder).samples
        features = Embedder([View(backbone, preprocessing)], CacheSpace("cache"))(samples).features
        count, pixels = len(seen), Pixels(samples, preprocessing)
        torch.testing.assert_close(features, backbone(pixels.finish(pixels.read(range(5)))))
        return count

    embed.backbone = backbone
    assert embed() == 5
    return embed


def test_each_image_is_embedded_once_wherever_it_moves(embed):
    os.rename("images", "moved")
    assert embed("moved") == 0


def test_a_changed_image_is_noticed_though_its_size_and_date_are_the_same(embed, tmp_path):
    before = os.stat("images/00.bmp")
    write_images(tmp_path / "images", 1, seed=1, suffix=".bmp")
    os.utime("images/00.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert embed() == 1


def test_a_changed_backbone_or_transform_is_noticed(embed):
    assert embed(preprocessing=Preprocessing(8, 12)) == 5
    assert embed(preprocessing=Preprocessing(8, 10, mean=(0.5, 0.5, 0.5))) == 5
    embed.backbone.network[0].bias[0] += 1
    assert embed() == 5


def test_a_truncated_shard_is_computed_again(embed, tmp_path):
    os.truncate(next(tmp_path.glob("cache/features/*/*.shard")), 100)
    assert embed() == 5


@pytest.mark.parametrize(("limit_gb", "shards"), [(1, 1), (1e-7, 0)])
def test_decoded_images_are_the_same_within_and_past_the_limit(domains, tmp_path, limit_gb, shards):
    pixels = Pixels(read_domain(domains / "source").samples, SMALL)
    direct = pixels.read([7, 0, 7, 29])
    pixels.cache(CacheSpace(tmp_path, limit_gb))
    assert pixels.read([7, 0, 7, 29]).equal(direct)
    assert len(list(tmp_path.glob("pixels/*/*.shard"))) == shards


def test_a_row_is_checked_once_and_a_shard_cut_short_later_is_still_noticed(
    domains, tmp_path, monkeypatch
):
    pixels = Pixels(read_domain(domains / "source").samples, SMALL)
    direct = pixels.read(range(30))
    pixels.cache(CacheSpace(tmp_path))
    checked, checksum = [], cache._checksum
    monkeypatch.setattr(cache, "_checksum", lambda *row: checked.append(1) or checksum(*row))
    assert all(pixels.read(range(30)).equal(direct) for _ in range(3)) and len(checked) == 30
    os.truncate(next(tmp_path.glob("pixels/*/*.shard")), 2000)
    assert pixels.read(range(30)).equal(direct)


def test_a_stop_loses_no_batch_and_a_kill_few_while_the_bar_moves_with_each(tmp_path, monkeypatch):
    write_images(tmp_path / "images", 40)
    samples, now, seen = read_domain("images").samples, [0], []
    monkeypatch.setattr(cache.time, "monotonic", lambda: now[0])
    bar = progress_bar("Embedding", 40)
    monkeypatch.setattr(cache, "progress_bar", lambda *_: bar)

    def on_disk():
        table = cache.RowCache(tmp_path / "table", (1,), np.float32)
        return sum(sample in table for sample in samples)

    def four_in_ten_seconds(missing):
        for _ in range(5):
            seen.append((bar.n, on_disk()))
            now[0] += 10
            yield np.zeros((4, 1))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.RowCache(tmp_path / "table", (1,), np.float32).fill(samples, four_in_ten_seconds, "")
    assert seen == [(0, 0), (4, 0), (8, 8), (12, 8), (16, 16)] and on_disk() == 20


@pytest.mark.parametrize("name", ["predict", "evaluate", "export", "embed"])
def test_every_command_reads_the_cache_that_it_is_given(domains, name):
    own = {"backbone__name": "tiny.Counting", "backbone__frozen": True}
    run = adapt(domains, "source_only", **own)
    for file in Path().glob("embedded-*"):
        file.unlink()
    args = f"checkpoint={run.folder}", f"images={domains / 'target'}", "cache_dir=cache"
    command(name, *args, before=export_plainly)
    assert not "".join(file.read_text() for file in Path().glob("embedded-*"))


def export_plainly():
    """The counting backbone writes a file, which no exporter can follow."""
    from uda.commands import export as module

    def export(model, *arguments):
        with mock.patch.object(Counting, "forward", Plain.forward):
            real(model, *arguments)

    real, module.export = module.export, export


def test_embedding_evicts_nothing_unless_it_is_given_a_limit(domains):
    (other := Path("cache/features/v2-other/1-a.shard")).parent.mkdir(parents=True)
    with other.open("wb") as file:
        file.truncate(60 * 10**9)  # A hole, which takes no room.
    run = adapt(domains, "source_only", backbone__frozen=True, cache_dir="elsewhere")
    args = "embed", f"checkpoint={run.folder}", f"images={domains / 'target'}", "cache_dir=cache"
    command(*args)
    assert other.exists()
    command(*args, "cache_limit_gb=1")
    assert not other.exists()


def test_images_from_parquet_lie_in_the_given_cache_and_count_towards_its_limit(domains):
    files = sorted((domains / "target").rglob("*.png"))
    columns = {"image": [f.read_bytes() for f in files], "label": [f.parent.name for f in files]}
    pyarrow.parquet.write_table(pyarrow.table(columns), "target.parquet")
    run = adapt(domains, "source_only", backbone__frozen=True)
    command("evaluate", f"checkpoint={run.folder}", "images=target.parquet", "cache_dir=cache")
    size = sum(file.stat().st_size for file in Path("cache/unpacked").rglob("*.jpg"))
    assert size == sum(file.stat().st_size for file in files)
    tight = "backbone.frozen=true", "cache_limit_gb=1e-9"
    command(*arguments(domains, "source_only"), *tight, "dataset.target=target.parquet")
    assert len(list(Path("cache/unpacked").rglob("*.jpg"))) == len(files), "they are in use"
    command(*arguments(domains, "source_only"), *tight, "seed=1")
    assert not list(Path("cache/unpacked").iterdir())


def test_the_cache_keeps_to_its_limit_and_evicts_what_is_idle(domains):
    def shards():
        return {file: file.stat().st_size for file in Path("cache/features").rglob("*.shard")}

    how = {"backbone__frozen": True, "trainer__max_steps": 1}
    unlimited = adapt(domains, "source_only", run_dir="a", **how)
    first = shards()
    limit = 1.5 * sum(first.values())
    adapt(domains, "source_only", seed=1, cache_limit_gb=limit / 1e9, **how)
    assert sum(shards().values()) <= limit and len(shards().keys() - first.keys()) == len(first)
    shutil.rmtree("cache")
    without = adapt(domains, "source_only", run_dir="b", cache_limit_gb=0, **how)
    assert not shards()
    assert colours.predictions(without.folder) == colours.predictions(unlimited.folder)


@pytest.mark.parametrize("frozen", [True, False])
def test_zeroed_and_foreign_shards_change_nothing(domains, frozen):
    clean = adapt(domains, backbone__frozen=frozen)
    shards = {shard: shard.read_bytes() for shard in Path("cache").rglob("*.shard")}
    for shard, content in shards.items():
        half = len(content) // 2
        shard.write_bytes(content[:half] + bytes(len(content) - half))
        shard.with_name(f"._{shard.name}").write_text("litter")
    assert_same_run(adapt(domains, backbone__frozen=frozen, run_dir="again").folder, clean.folder)


def test_a_read_only_cache_serves_what_it_has_and_names_the_setting(domains, monkeypatch):
    adapt(domains, backbone__frozen=True)
    real = os.open

    def read_only(path, flags, *rest, **more):
        if "cache/" in str(path) and flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(30, "Read-only file system")
        return real(path, flags, *rest, **more)

    monkeypatch.setattr(os, "open", read_only)
    assert not adapt(domains, backbone__frozen=True, run_dir="again").skipped
    with pytest.raises(UdaError, match="Read-only file system.*cache_dir"):
        adapt(domains, backbone__frozen=True, dataset__image_size=10)
