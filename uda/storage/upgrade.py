"""Older formats. What a run stored is brought up to date as it is read, here and nowhere else.

No stored file is rewritten. An upgraded config or identity names, in today's settings, what its
release did by default.
"""

import copy
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

FORMAT_VERSION = 4
LAST_CHANGE_OF_DEFAULTS = 3

Stored = dict[str, Any]

MOVED = {
    "uda.data.digits.digits": "uda.data.benchmarks.digits.digits",
    **{
        f"uda.data.benchmarks.{name}": f"uda.data.benchmarks.papers.{name}"
        for name in ("office31", "office_home", "imageclef", "visda")
    },
}
FULL_RANGES = {"integer_range": (0, 65535), "float_range": (0, 1)}
EARLIER_DECODING = {"plain_dicom": True, "histograms": "if_whole"}
# Format 3 stored self-training's settings with the recipe's, which made no use of them.
UNUSED_BY_THE_RECIPE = re.compile(
    r"method\.(?!name$).*|dataset\.(batch_size|steps_per_epoch|epoch_over|augment)"
    r"|trainer\.(?!(accelerator|devices|num_nodes|precision|compile|log_every|checkpoint_min)).*"
)
CENTRE_SHARE = 224 / 256
# Format 1 stored the names of whichever transformers wrote it. An older one knows no later names.
EARLIER_TENSOR_NAMES = (
    (r"^layers\.", "encoder.layer."),
    (r"attention\.q_proj", "attention.attention.query"),
    (r"attention\.k_proj", "attention.attention.key"),
    (r"attention\.v_proj", "attention.attention.value"),
    (r"attention\.o_proj", "attention.output.dense"),
    (r"mlp\.fc1", "intermediate.dense"),
    (r"mlp\.fc2", "output.dense"),
)


def version_of(stored: Mapping[str, Any]) -> int:
    return stored.get("format_version", 1)


def has_other_defaults(stored: Mapping[str, Any]) -> bool:
    return version_of(stored) < LAST_CHANGE_OF_DEFAULTS


def config(stored: Mapping[str, Any], kept: Collection[str] = ()) -> Stored:
    """The keys that are `kept` are not the stored run's, but a command's."""
    if version_of(stored) >= FORMAT_VERSION:
        return dict(stored)
    new: Stored = copy.deepcopy(dict(stored)) | {"format_version": FORMAT_VERSION}
    method, dataset, backbone = new["method"], new["dataset"], new["backbone"]
    if backbone["name"] == "features":
        dataset["histograms"] = "if_whole"
    if method["name"] == "recipe":
        del method["_target_"]
        for group in ("method", "dataset", "trainer"):
            keys = {f"{group}.{name}" for name in new[group]}.difference(kept)
            unused = filter(UNUSED_BY_THE_RECIPE.fullmatch, keys)
            new[group] |= {key.partition(".")[2]: None for key in unused}
    if not has_other_defaults(stored):
        return new
    dataset["_target_"] = MOVED.get(dataset["_target_"], dataset["_target_"])
    if "intra_start" in method:
        method.setdefault("intra_scale", "printed")
    if second := backbone.get("second"):
        backbone["crop"] = "center"
        second["image_size"] = round(dataset["image_size"] * CENTRE_SHARE)
    if opinion := new.setdefault("second_opinion", {"library": "timm", "name": "resnet18.a1_in1k"}):
        opinion["image_size"] = 160
    if dataset["name"] == "custom":
        new["task"] = None  # It took any name.
    if version_of(stored) == 1 and backbone["frozen"] and dataset["crop"] == "whole":
        dataset["crop"] = "center"  # It took the centre, whatever it said.
    return new


def identity(stored: Mapping[str, Any], its_config: Mapping[str, Any] | None = None) -> Stored:
    """It keeps its format's number. `its_config` tells a subclass of DRMEA from other methods."""
    new = dict(stored)
    if not has_other_defaults(stored):
        return new
    if new["method"] == "drmea" or "intra_start" in (its_config or {}).get("method", ()):
        new["method.intra_scale"] = "printed"
    if "backbone.second" in new:
        size = round(new["dataset.image_size"] * CENTRE_SHARE)
        new["backbone.views"] = [f"center {size}", f"whole {size}"]
    if version_of(stored) == 1 and new["backbone.frozen"] and new["dataset.crop"] == "whole":
        new["dataset.crop"] = "center"
    return new


def result(stored: Mapping[str, Any]) -> Stored:
    """Before format 4, a verdict could be good without a sound audit. Only a bad one stays."""
    if version_of(stored) >= 4:
        return dict(stored)
    is_bad, reasons = stored.get("verdict") == "unreliable", stored.get("verdict_reasons", ())
    kept = [reason for reason in reasons if is_bad and "not been measured" not in reason]
    return {"classes": [], **stored} | {
        "verdict": "unreliable" if is_bad else "check",
        "estimated_accuracy": None,
        "estimated_accuracy_range": None,
        "verdict_reasons": ["An earlier release made this run. `uda audit` measures it.", *kept],
    }


def checkpoint(stored: Stored) -> Stored:
    """In place. A run's other tensor files hold no model, and pass as they are."""
    if version_of(stored) >= FORMAT_VERSION or "hyper_parameters" not in stored:
        return stored
    stored["decoding"] = stored.get("decoding", FULL_RANGES) | EARLIER_DECODING
    if not has_other_defaults(stored):
        return stored
    stored.setdefault("embedding", "float32")
    stored["precision"] = "32-true"  # Of a head on cached features.
    stored.setdefault("versions", {})
    stored["head"] = None
    arguments = stored["hyper_parameters"]
    _upgrade_backbone(arguments["backbone"])
    if "intra_start" in arguments:
        arguments["intra_scale"] = "printed"
    if "traced_head" in stored:
        stored["head"] = {"layer": "Traced", "graph": stored.pop("traced_head")}
    elif stored["method"].startswith("uda.methods."):
        stored["head"] = _shipped_head(stored["state_dict"], arguments)
    return stored


def _upgrade_backbone(spec: Stored) -> None:
    origin = spec["origin"]
    if origin["library"] == "pair":
        origin |= {"library": "committee", "crops": ["center", "whole"]}
        for member in origin["members"]:
            _upgrade_backbone(member)
    elif origin["library"] == "huggingface":
        origin["config"].setdefault("by_family", False)
    elif origin["library"] == "torchvision" and not origin.get("config"):
        # Format 1 let Inception rescale its input only where torchvision had downloaded it.
        origin["config"] = {"transform_input": spec["pretrained"] and not origin.get("weights")}


def _shipped_head(state: Mapping[str, Any], arguments: Mapping[str, Any]) -> Stored:
    """Those formats stored a method's class in place of its head's layers. These were the heads."""

    def layer(name: str, *values: Any, parts: list[Stored] | None = None) -> Stored:
        return {"layer": name, "arguments": list(values), "parts": parts or []}

    def linear(path: str) -> Stored:
        return layer("Linear", *reversed(state[f"head.{path}.weight"].shape), True)

    def dense(number: int, activation: Stored) -> Stored:
        first = linear(f"layers.{number}.0")
        norm = layer("BatchNorm1d", first["arguments"][1], 1e-5, 0.1, True, True)
        return layer("Sequential", parts=[first, norm, activation])

    def two_layers(path: str) -> Stored:
        return layer("Sequential", parts=[linear(f"{path}.0"), layer("ReLU"), linear(f"{path}.2")])

    if "head.classifier.raw_bias" in state:
        classes, width = state["head.classifier.weight"].shape
        radius = arguments.get("radius") or (classes - 1) / classes * math.log((classes - 1) * 999)
        bottleneck = layer("Sequential", parts=[linear("layers.0.0"), layer("ToSphere", radius)])
        return layer("Head", parts=[bottleneck, layer("SphericalLogits", width, classes, radius)])
    if "head.layers.1.0.weight" in state:
        hidden = [dense(0, layer("LeakyReLU", 0.2)), dense(1, layer("Tanh"))]
    else:
        hidden = [dense(0, layer("ReLU"))]
    if "head.classifier.weight" in state:
        classifier = linear("classifier")
    elif "head.classifier.0.weight" in state:
        classifier = two_layers("classifier")
    else:
        classifier = layer("Twins", parts=[two_layers(f"classifier.{twin}") for twin in (0, 1)])
    return layer("Head", parts=[*hidden, classifier])
