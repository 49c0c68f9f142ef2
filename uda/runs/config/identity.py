"""A run's identity: its data, and the settings that change its result."""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from uda.data.domain import Domain, Task
from uda.runs.config.code_hash import code_hash
from uda.runs.config.settings import MethodSettings, NetworkSettings, Settings
from uda.storage.atomic import encode

Identity = dict[str, Any]

# Format 1 fixes this list. A later setting may join an identity only where it differs from the
# value that gives the old behaviour, so that old folders keep their names and still resume.
# Method arguments follow that rule by themselves: those at the class's default are left out.
SETTINGS = {
    "dataset": (
        *("name", "batch_size", "steps_per_epoch", "epoch_over"),
        *("crop", "flip", "image_size", "holdout"),
    ),
    "backbone": ("library", "name", "pretrained", "frozen"),
    "trainer": ("max_epochs", "max_steps", "precision"),
}
# The same command had none of these in format 1, so a run of that format matches without them.
NOT_IN_FORMAT_1 = ("format_version", "method._target_", "method.code", "estimate", "embedding")
# Recipes have changed their minds on these since, and the class's default is the old behaviour.
REVISED = ("batch_norm",)


def identify(settings: Settings, task: Task, backbone_fingerprint: str | None = None) -> Identity:
    """`backbone_fingerprint` is for a module that no setting describes."""
    identity = {
        "method": settings.method.name,
        "seed": settings.seed,
        "selection": settings.selection,
    }
    for group, names in SETTINGS.items():
        identity |= {f"{group}.{name}": getattr(getattr(settings, group), name) for name in names}
    identity |= _method_identity(settings.method)
    identity |= {f"trainer.{name}": v for name, v in settings.trainer.changing_the_result.items()}
    where_set = {
        "compare_with_source_only": settings.compare_with_source_only,
        "backbone.weights": backbone_fingerprint or _file_hash(settings.backbone.weights),
        "backbone.second": _network(settings.backbone.second),
        "backbone.adapter": settings.backbone.adapter,
        "backbone.adapter_rank": settings.backbone.adapter and settings.backbone.adapter_rank,
        "start_from": _file_hash(settings.start_from),
        "embedding": settings.backbone.is_cached
        and settings.embedding != "auto"
        and settings.embedding,
        "dataset.unknown": settings.dataset.unknown,
        "dataset.protocol": settings.dataset.protocol_name,
        "estimate": settings.estimate and (_network(settings.outside_opinion) or True),
    }
    identity |= {key: value for key, value in where_set.items() if value}
    if settings.backbone.frozen and not settings.backbone.is_cached:
        identity["backbone.cache_features"] = False
    identity |= {f"data.{name}": _fingerprint(domain) for name, domain in task.splits.items()}
    identity["format_version"] = settings.format_version
    return json.loads(json.dumps(identity, default=lambda value: type(value).__qualname__))


def in_format_1(identity: Identity, from_recipe: Collection[str] = ()) -> list[Identity]:
    """The identities that the same command may have had in format 1."""
    absent = *NOT_IN_FORMAT_1, *(f"method.{name}" for name in REVISED if name in from_recipe)
    old = {key: value for key, value in identity.items() if key not in absent}
    # Frozen runs took the centre whatever they said, and some recipes said `whole`.
    took_the_centre = old["backbone.frozen"] and old["dataset.crop"] == "center"
    return [old, old | {"dataset.crop": "whole"}] if took_the_centre else [old]


def as_begun(settings: Settings, identity: Identity) -> Settings:
    """The settings with which a run goes on, which are those of the release that began it."""
    dataset = settings.dataset.model_copy(update={"crop": identity["dataset.crop"]})
    kept = {"format_version": identity.get("format_version", 1), "dataset": dataset}
    begun = settings.method.defaults | identity
    revised = {
        name: begun[f"method.{name}"] for name in REVISED if name in settings.method.arguments
    }
    kept["method"] = settings.method.model_copy(update=revised)
    kept["estimate"] = "estimate" in identity
    return settings.model_copy(update=kept)


def short_hash(identity: Mapping[str, Any]) -> str:
    hashed = {key: value for key, value in identity.items() if key != "format_version"}
    return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:10]


def differences(old: Identity, new: Identity, defaults: Mapping[str, Any]) -> list[str]:
    if old["method"] != new["method"]:
        return [f"method was {old['method']}, and is now {new['method']}"]
    old, new = {**defaults, **old}, {**defaults, **new}
    return [
        f"{key} was {old.get(key)}, and is now {new.get(key)}"
        for key in sorted((old.keys() | new.keys()) - {"format_version"})
        if old.get(key) != new.get(key)
    ]


def _method_identity(method: MethodSettings) -> Identity:
    cls, defaults = method.cls, method.defaults
    given = {f"method.{name}": value for name, value in method.arguments.items()}
    identity = {key: value for key, value in given.items() if value != defaults[key]}
    if cls.__module__ != f"uda.methods.{method.name}":
        identity["method._target_"] = f"{cls.__module__}.{cls.__qualname__}"
    if not cls.is_shipped():
        identity["method.code"] = code_hash(cls)
    return identity


def _network(chosen: NetworkSettings | None) -> str | None:
    return " ".join(filter(None, (chosen.name, _file_hash(chosen.weights)))) if chosen else None


def _file_hash(path: Path | None) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path else None


def _fingerprint(domain: Domain) -> str:
    """Covers contents, labels and file names, but not where the files lie."""
    digest = hashlib.sha256()
    for sample in domain.samples:
        digest.update(sample.digest + encode(f"{sample.label}\0{os.path.basename(sample.path)}\0"))
        digest.update(bytes(sample.group))
    return f"{len(domain)} images with hash {digest.hexdigest()[:16]}"
