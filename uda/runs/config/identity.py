"""A run's identity: its data, and the settings that change its result."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from uda.data.domain import Domain, Task
from uda.runs.config.code_hash import code_hash
from uda.runs.config.committee import sized_committee
from uda.runs.config.groups import MethodSettings, NetworkSettings
from uda.runs.config.settings import Settings
from uda.storage.atomic import encode

Identity = dict[str, Any]

# A new setting may join an identity only where it differs from the value that gives the old
# behaviour, so that stored runs are still found. Method arguments at the class's default are left
# out, so a changed default needs an upgrade of stored identities.
SETTINGS = {
    "dataset": ("name", "crop", "image_size"),
    "backbone": ("library", "name", "pretrained", "frozen"),
}
TRAINING_SETTINGS = {
    "dataset": ("batch_size", "steps_per_epoch", "epoch_over", "flip", "holdout"),
    "trainer": ("max_epochs", "max_steps", "precision"),
}
# Raise one when the recipe gives other predictions: without answers, or with them.
RECIPE_VERSION, TAUGHT_RECIPE_VERSION = 3, 4


def identify(settings: Settings, task: Task, backbone_fingerprint: str | None = None) -> Identity:
    """`backbone_fingerprint` is for a module that no setting describes."""
    identity = {
        "method": settings.method.name,
        "seed": settings.seed,
        "selection": settings.selection,
    }
    identity |= _values(settings, SETTINGS)
    if not settings.method.is_recipe:
        identity |= _values(settings, TRAINING_SETTINGS) | _method_identity(settings.method)
        identity |= {f"trainer.{k}": v for k, v in settings.trainer.changing_the_result.items()}
    members = sized_committee(settings).values()
    saved, consulted = ([m for m in members if m.saved == kind] for kind in (True, False))
    where_set = {
        "compare_with_source_only": settings.compare_with_source_only,
        "backbone.weights": backbone_fingerprint or _file_hash(settings.backbone.weights),
        "backbone.second": " + ".join(map(_network, saved[1:])),
        "backbone.views": len(saved) > 1 and [f"{m.crop} {m.image_size}" for m in saved],
        "backbone.adapter": settings.backbone.adapter,
        "backbone.adapter_rank": settings.backbone.adapter and settings.backbone.adapter_rank,
        "start_from": _file_hash(settings.start_from),
        "embedding": settings.backbone.is_cached
        and settings.embedding != "auto"
        and settings.embedding,
        "dataset.augment": settings.dataset.augment,
        "dataset.augment.code": list(_own_code(settings.dataset.augment)),
        "recipe": (settings.estimate or settings.method.is_recipe) and RECIPE_VERSION,
        "dataset.classes": settings.reads_names and task.classes,
        "dataset.prompt": settings.dataset.prompt,
        "dataset.unknown": settings.dataset.unknown,
        "dataset.protocol": settings.dataset.protocol_name,
        "estimate": settings.estimate and (" + ".join(map(_network, consulted)) or True),
    }
    identity |= {key: value for key, value in where_set.items() if value}
    if settings.method.is_recipe and task.target_labelled:
        identity["recipe"] = TAUGHT_RECIPE_VERSION
    if settings.backbone.frozen and not settings.backbone.is_cached:
        identity["backbone.cache_features"] = False
    identity |= {f"data.{name}": _fingerprint(domain) for name, domain in task.splits.items()}
    identity["format_version"] = settings.format_version
    return json.loads(json.dumps(identity, default=lambda value: type(value).__qualname__))


def settings_used(identity: Identity, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a result, with the method's defaults that an identity leaves out."""
    apart = "data.", "format_version", "method.seed"
    return {k: v for k, v in sorted({**defaults, **identity}.items()) if not k.startswith(apart)}


def short_hash(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def differences(old: Identity, new: Identity, defaults: Mapping[str, Any]) -> list[str]:
    if old["method"] != new["method"]:
        return [f"method was {old['method']}, and is now {new['method']}"]
    old, new = {**defaults, **old}, {**defaults, **new}
    return [
        f"{key} was {old.get(key)}, and is now {new.get(key)}"
        for key in sorted((old.keys() | new.keys()) - {"format_version"})
        if old.get(key) != new.get(key)
    ]


def _values(settings: Settings, names: Mapping[str, tuple[str, ...]]) -> Identity:
    return {
        f"{group}.{name}": getattr(getattr(settings, group), name)
        for group in names
        for name in names[group]
    }


def _method_identity(method: MethodSettings) -> Identity:
    cls, defaults = method.cls, method.defaults
    given = {f"method.{name}": value for name, value in method.arguments.items()}
    identity = {key: value for key, value in given.items() if value != defaults[key]}
    if isinstance(identity.get("method.terms"), dict):
        from uda.methods.added_terms import Term

        for name, value in identity.pop("method.terms").items():
            term, key = Term(name, value), f"method.terms.{name}"
            identity[key] = term.weight
            identity |= {f"{key}.{option}": chosen for option, chosen in term.options.items()}
            if term.path:
                identity[f"{key}.code"] = code_hash(term.function)
    if cls.__module__ != f"uda.methods.{method.name}":
        identity["method._target_"] = f"{cls.__module__}.{cls.__qualname__}"
    if not cls.is_shipped():
        identity["method.code"] = code_hash(cls)
    return identity


def _own_code(config: Any) -> Iterator[str]:
    """A hash of each `_target_` in it, however deep, that is not torch's or torchvision's."""
    if isinstance(config, dict):
        if not config.get("_target_", "torch.").startswith(("torch.", "torchvision.")):
            yield code_hash(get_object(config["_target_"]))
        config = list(config.values())
    for part in config if isinstance(config, list) else ():
        yield from _own_code(part)


def _network(chosen: NetworkSettings) -> str:
    return " ".join(filter(None, (chosen.name, _file_hash(chosen.weights))))


def _file_hash(path: Path | None) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path else None


def _fingerprint(domain: Domain) -> str:
    """Covers contents, labels and file names, but not where the files lie."""
    digest = hashlib.sha256()
    for sample in domain.samples:
        digest.update(sample.digest + encode(f"{sample.label}\0{os.path.basename(sample.path)}\0"))
        digest.update(bytes(sample.group))
    return f"{len(domain)} images with hash {digest.hexdigest()[:16]}"
