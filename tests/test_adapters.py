"""`backbone.adapter=lora`: what learns, what is stored, and what is left afterwards."""

from pathlib import Path

import pytest
import torch
import transformers
from forked_ranks import fork_ranks
from support import VARIANTS, adapt, arguments, assert_same_run, command, read_csv, state

import uda
from uda.networks import Backbone
from uda.networks.committee import Committee

LORA = {"backbone__name": "tiny.Mixer", "backbone__adapter": "lora", "backbone__adapter_rank": 2}


def tiny_dinov2():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Dinov2Config(image_size=28, patch_size=14, **sizes)
    transformers.Dinov2Model(config).save_pretrained("dino")
    transformers.BitImageProcessor().save_pretrained("dino")
    return {"backbone.library": "huggingface", "backbone.name": str(Path("dino").absolute())}


def tiny_vit():
    import timm

    name = "vit_tiny_patch16_224"  # the oldest timm that we allow has no smaller ViT
    torch.save(timm.create_model(name, num_classes=0).state_dict(), "vit.pt")
    return {"backbone.library": "timm", "backbone.name": name, "backbone.weights": "vit.pt"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_method_changes_the_linear_layers_by_their_rank_and_nothing_else(domains, variant):
    run = adapt(domains, variant, backbone__frozen=True, method__lr=0.01, **LORA)
    assert (run.result["frozen"], run.result["adapter"]) == (False, "lora")
    plain = adapt(domains, "source_only", backbone__name="tiny.Mixer", backbone__frozen=True)
    before, after = state(plain.folder), state(run.folder)
    for name in (name for name in before if name.startswith("backbone.")):
        change = after[name] - before[name]
        if name.endswith("bias"):
            assert not change.any()
        else:
            values = torch.linalg.svdvals(change)
            assert values[0] > 20 * values[2]
    assert all("lora_" in name for name in state(run.folder, "last") if "backbone" in name)


@pytest.mark.parametrize(("backbone", "size"), [(tiny_dinov2, 28), (tiny_vit, 224)])
def test_the_merged_model_predicts_as_the_adapted_one_and_needs_no_peft(domains, backbone, size):
    settings = {"backbone.pretrained": True, "dataset.image_size": size, "trainer.max_steps": 6}
    run = adapt(domains, "dann", method__lr=0.1, **LORA | backbone() | settings)
    assert not [name for name in state(run.folder) if "lora" in name or "base_layer" in name]
    adapters = {n: v for n, v in state(run.folder, "last").items() if n.startswith("backbone.")}
    assert adapters and all("lora_" in name and value.any() for name, value in adapters.items())
    stored = [float(row["confidence"]) for row in read_csv(run.folder / "predictions.csv")]
    for name in ("model", "last"):
        predictions = uda.predict(run.folder / f"checkpoints/{name}.ckpt", domains / "target")
        assert [p.confidence for p in predictions] == pytest.approx(stored, abs=1e-4)
    command("export", f"checkpoint={run.folder}", "output=model.pt2", before=without_peft)
    assert not [name for name in torch.export.load("model.pt2").state_dict if "lora" in name]


def without_peft():
    import sys

    sys.modules["peft"] = None


@pytest.mark.parametrize("trainer", ["cpu", "ddp_cpu"])
def test_a_stopped_run_resumes_exactly(domains, trainer):
    args = *arguments(domains, "mcd"), "backbone.name=tiny.Mixer", "backbone.adapter=lora"
    args += f"trainer={trainer}", "selection=information_maximisation"
    command(*args, "run_dir=whole", before=fork_ranks)
    command(*args, "run_dir=broken", before=fork_ranks, expect=143, TRIPWIRE="SIGTERM loss/total 6")
    command(*args, "run_dir=broken", before=fork_ranks)
    assert_same_run("whole", "broken")


def test_both_members_of_a_pair_get_adapters():
    from tiny import Mixer

    members = [Backbone(Mixer(), frozen=True, image_size=8) for _ in range(2)]
    pair = Committee(members, ["center", "whole"], 9)
    before = pair(images := torch.randn(2, 3, 9, 9))
    pair.add_adapters(2)
    torch.testing.assert_close(pair(images), before)
    assert [sum(p.requires_grad for p in one.parameters()) for one in pair.members] == [4, 4]


def test_adapters_on_a_tuned_model_never_fall_back_on_its_library_s_weights(domains):
    first = adapt(domains, "source_only", backbone__name="tiny.Mixer", backbone__pretrained=True)
    run = adapt(domains, "source_only", start_from=first.checkpoint, **LORA)
    with pytest.raises(uda.UdaError, match="Use model.ckpt"):
        uda.load(run.folder / "checkpoints/last.ckpt")


def test_what_cannot_be_adapted_is_refused_with_a_remedy(domains):
    with pytest.raises(uda.UdaError, match="has none. Choose a transformer"):
        adapt(domains, backbone__adapter="lora")
    args = *arguments(domains), "backbone.adapter=lora"
    assert "pip install peft" in command(*args, before=without_peft, expect=1).err
