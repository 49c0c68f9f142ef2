import os

import pytest
import torch
from support import write_images
from tiny import Plain

from uda.data import Preprocessing, cache, read_domain
from uda.data.batches.inputs import Pixels
from uda.features.cache import FeatureCache
from uda.features.views import View
from uda.networks import Backbone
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
        features = FeatureCache([View(backbone, preprocessing)], CacheSpace("cache"))(
            samples
        ).features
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
