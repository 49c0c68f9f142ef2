"""Each family's own features, weights from files and downloads, and other library versions."""

import http.server
import os
import re
import socket
import threading
from pathlib import Path

import lightning
import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file
from support import ROOT, TINY, command, read_csv, state
from test_format import write_format_1_domains
from torchvision import models

import uda
from uda import UdaError
from uda.data import PairedDataModule, read_domain
from uda.methods import SourceOnly
from uda.networks import Backbone, SynchronisedBackbone
from uda.runs.config.compose import compose

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VIT |= {"image_size": 32, "patch_size": 8}
STAGES = {"depths": [1, 1], "hidden_sizes": [4, 8], "num_encoder_blocks": 2, "strides": [2, 2]}
STAGES |= {"patch_sizes": [3, 3]}
CLASSIFIERS = {
    "segformer": STAGES | {"num_attention_heads": [1, 2], "sr_ratios": [1, 1]},
    "poolformer": STAGES | {"padding": [1, 1]},
    "vit": VIT,
    "ijepa": VIT,
    "resnet": {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]},
    "convnext": {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2},
    "swin": {"image_size": 32, "embed_dim": 4, "depths": [1], "num_heads": [2], "window_size": 4},
}


def publish(model, folder="hub"):
    model.save_pretrained(folder)
    hf.BitImageProcessor(image_mean=[0.1] * 3, image_std=[0.2] * 3).save_pretrained(folder)
    return model.eval()


def create(name="hub", **how):
    return Backbone.create("huggingface", name, frozen=True, image_size=32, **how)


def classifier(family):
    config = hf.AutoConfig.for_model(family, **CLASSIFIERS[family])
    return publish(hf.AutoModelForImageClassification.from_config(config))


@pytest.mark.parametrize("family", CLASSIFIERS)
@pytest.mark.parametrize("source", ["download", "file"])
def test_features_are_what_the_library_s_own_classifier_reads(family, source):
    model, seen = classifier(family), []
    if family == "poolformer":  # Its classifier has a norm of its own, which no backbone holds.
        model.norm = torch.nn.Identity()
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    model(pixel_values=IMAGES)
    backbone = (
        create() if source == "download" else create("no/hub", weights="hub/model.safetensors")
    )
    torch.testing.assert_close(backbone(IMAGES), seen[0].flatten(1))
    again = Backbone.from_spec(backbone.spec)
    again.load_state_dict(backbone.state_dict())
    torch.testing.assert_close(again(IMAGES), seen[0].flatten(1))


def test_a_masked_autoencoder_sees_the_whole_image():
    model = publish(hf.ViTMAEModel(hf.ViTMAEConfig(**VIT)))
    model.config.mask_ratio, backbone = 0.0, create()
    torch.testing.assert_close(backbone(IMAGES), model(IMAGES).last_hidden_state[:, 0])
    assert backbone(IMAGES).equal(backbone(IMAGES))


def test_a_family_with_no_known_pooling_is_refused():
    publish(hf.CvtModel(hf.CvtConfig(embed_dim=[4, 6, 6], depth=[1, 2, 3], num_heads=[1, 1, 1])))
    with pytest.raises(UdaError, match="no pooling that uda knows"):
        create()


@pytest.mark.parametrize("name", ["inception_v3", "googlenet"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_networks_with_side_classifiers_and_their_own_input_scale(name):
    model = models.get_model(name, transform_input=True, init_weights=False)
    model.aux_logits, model.AuxLogits, model.aux1, model.aux2 = False, None, None, None
    images = torch.randn(8, 3, 80, 80, generator=torch.Generator().manual_seed(0))
    torch.optim.swa_utils.update_bn([images], model)  # Or the input would fade out.
    torch.save(model.state_dict(), "weights.pth")
    model.fc = torch.nn.Identity()
    backbone = Backbone.create("torchvision", name, weights="weights.pth", image_size=80)
    again = Backbone.from_spec(backbone.spec)
    again.load_state_dict(backbone.state_dict())
    for network in (backbone, again):
        assert torch.cosine_similarity(network.eval()(images), model.eval()(images)).min() > 0.999
    assert backbone.train()(images).shape == (8, backbone.width)


def efficientnet():
    return SourceOnly(Backbone(timm.create_model("tinynet_e", num_classes=0), image_size=32), 3)


def test_synchronised_batch_norm_keeps_its_activation_there_and_back():
    method, plugin = efficientnet().eval(), SynchronisedBackbone()
    before, kinds = method.backbone(IMAGES), list(map(type, method.modules()))
    plugin.apply(method).double().float()  # As a move to a device does, this replaces the buffers.
    assert isinstance(method.backbone.network.bn1, torch.nn.SyncBatchNorm)
    assert method.backbone(IMAGES).equal(before)
    method.backbone.network.bn1.running_mean += 1
    trained = method.backbone(IMAGES)
    assert list(map(type, plugin.revert(method).modules())) == kinds
    assert method.backbone(IMAGES).equal(trained) and not trained.equal(before)


def test_lightning_s_own_conversion_is_refused(domains):
    method = torch.nn.SyncBatchNorm.convert_sync_batchnorm(efficientnet())
    data = PairedDataModule(read_domain(domains / "source"), read_domain(domains / "target"))
    with pytest.raises(UdaError, match="removed the activations"):
        lightning.Trainer(accelerator="cpu", logger=False, max_steps=1).fit(method, data)


@pytest.mark.parametrize("name", ["dinov2_5.0.0", "dinov2_5.27.1", "vit_5.27.1", "segformer_5.0.0"])
def test_format_1_opens_whichever_transformers_wrote_it(name, tmp_path):
    write_format_1_domains(tmp_path)
    folder = ROOT / "tests/fixtures/format_1_transformers"
    stored = [float(row["confidence"]) for row in read_csv(folder / f"{name}.csv")]
    predicted = [p.confidence for p in uda.predict(folder / f"{name}.ckpt", "target")]
    assert predicted == pytest.approx(stored, abs=1e-4)


def test_a_checkpoint_holds_the_names_that_the_library_publishes(domains):
    publish(hf.Dinov2Model(hf.Dinov2Config(use_swiglu_ffn=True, **VIT)))
    settings = TINY | {
        "backbone.name": "hub",
        "backbone.pretrained": True,
        "dataset.image_size": 32,
    }
    pair = domains / "source", domains / "target"
    run = uda.adapt(*pair, method="dann", backbone="huggingface", settings=settings)
    for name in ("model", "last"):
        names = {key.partition(".model.")[2] for key in state(run.folder, name)} - {""}
        assert names == set(load_file("hub/model.safetensors"))
    assert torch.load(run.checkpoint)["versions"]["transformers"] == hf.__version__
    own = [float(row["confidence"]) for row in read_csv(run.folder / "predictions.csv")]
    assert [p.confidence for p in uda.predict(run.folder, pair[1])] == pytest.approx(own, abs=1e-5)
    (run.folder / "result.json").unlink()
    assert not uda.adapt(*pair, method="dann", backbone="huggingface", settings=settings).skipped


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/siglip-base-patch16-224"])
def test_a_shipped_backbone_from_the_hub_s_file_alone(name, monkeypatch):
    from huggingface_hub import hf_hub_download

    os.symlink(hf_hub_download(name, "model.safetensors"), "copy.safetensors")
    images = torch.randn(1, 3, 224, 224)
    online = Backbone.create("huggingface", name, frozen=True)
    for auto in (hf.AutoConfig, hf.AutoImageProcessor, hf.AutoModel):
        monkeypatch.setattr(auto, "from_pretrained", None)
    offline = Backbone.create("huggingface", name, frozen=True, weights="copy.safetensors")
    assert (offline.mean, offline.std) == (online.mean, online.std)
    torch.testing.assert_close(offline(images), online(images))


@pytest.mark.parametrize(
    ("backbone", "repository"),
    [("dinov2_small", "facebook/dinov2-small"), ("resnet18_a1", "timm/resnet18.a1_in1k")],
)
def test_a_failed_download_names_the_offline_way_and_leaves_the_hub_s_cache(backbone, repository):
    another_jobs = Path("hub", "models--" + repository.replace("/", "--"), "blobs/b.incomplete")
    another_jobs.parent.mkdir(parents=True)
    another_jobs.write_text("half")
    error = command("train", f"backbone={backbone}", "cache_dir=cache", before=no_hub, expect=1).err
    assert "error: The download of" in error and f"{repository}/resolve/" in error
    assert "model.safetensors here, and add backbone.weights=" in error
    assert another_jobs.read_text() == "half"


def no_hub():
    from huggingface_hub import constants

    constants.HF_HUB_OFFLINE, constants.HF_HUB_CACHE = True, os.path.abspath("hub")


@pytest.mark.parametrize(
    ("library", "name"), [("huggingface", "facebook/dinov2-small"), ("timm", "resnet18.a1_in1k")]
)
def test_shipped_weights_are_pinned_and_once_cached_need_no_request(library, name, monkeypatch):
    from huggingface_hub import file_download

    first, asked, download = (
        Backbone.create(library, name, frozen=True),
        [],
        file_download._hf_hub_download_to_cache_dir,
    )

    def noting(**how):
        asked.append(how["revision"])
        return download(**how)

    monkeypatch.setattr(file_download, "_hf_hub_download_to_cache_dir", noting)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the hub was asked"))
    assert Backbone.create(library, name, frozen=True).fingerprint() == first.fingerprint()
    assert asked and all(re.fullmatch("[0-9a-f]{40}", revision) for revision in asked)


def test_a_download_that_breaks_off_starts_clean_the_second_time(monkeypatch, tmp_path):
    torch.save(models.shufflenet_v2_x0_5().state_dict(), "served.pth")
    content, shares = Path("served.pth").read_bytes(), [2, 1]

    class Flaky(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content[: len(content) // shares.pop(0)])

    with http.server.HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/weights.pth"
        monkeypatch.setattr(models.ShuffleNet_V2_X0_5_Weights.IMAGENET1K_V1.value, "url", url)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        with pytest.raises(UdaError, match=f"download of .* failed.*{url}.*backbone.weights=FILE"):
            Backbone.create("torchvision", "shufflenet_v2_x0_5")
        assert not list(Path("torch/hub/checkpoints").iterdir())
        assert Backbone.create("torchvision", "shufflenet_v2_x0_5").width == 1024
        server.shutdown()


def test_the_papers_resnet_comes_from_the_hub_where_torchvision_is_out_of_reach(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(models.ResNet50_Weights, "get_state_dict", unreachable)
    network = Backbone.create("torchvision", "resnet50.IMAGENET1K_V1").network
    same = Backbone.create("timm", "resnet50.tv_in1k").network
    torch.testing.assert_close(network.state_dict(), same.state_dict(), rtol=0, atol=0)


def test_the_weights_of_another_backbone_are_refused():
    classifier("resnet")
    args = "train", "backbone=dinov2_small", "backbone.weights=hub/model.safetensors"
    assert "of this backbone's tensors" in command(*args, "cache_dir=cache", expect=1).err


@pytest.mark.parametrize("holder", [None, "state_dict"])
def test_wrapped_weights_load_and_a_transformer_takes_our_size(holder):
    own = timm.create_model("test_vit")
    state = {f"module.{name}": tensor for name, tensor in own.state_dict().items()}
    torch.save({holder: state, "epoch": 3} if holder else state, "own.pth")
    backbone = Backbone.create("timm", "test_vit", weights="own.pth", image_size=32, frozen=True)
    assert backbone.network.blocks[0].attn.qkv.weight.equal(own.blocks[0].attn.qkv.weight)
    assert backbone(torch.zeros(2, 3, 32, 32)).shape == (2, 64)
    Backbone.from_spec(backbone.spec).load_state_dict(backbone.state_dict())


def test_a_vit_is_fine_tuned_by_its_own_block_and_frozen_by_the_usual_one():
    tuned, frozen = (
        compose({"method": "sdat", "backbone": "vit_b16", "backbone.frozen": is_frozen})
        for is_frozen in (False, True)
    )
    assert (tuned.method.lr, tuned.dataset.batch_size, frozen.method.lr) == (0.002, 24, 0.01)
