"""A run's identity: its data, and the settings that change its result."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from uda.data.domain import Domain, Task
from uda.runs.config.code_hash import code_hash
from uda.runs.config.fields import nodes_in
from uda.runs.config.groups import NetworkSettings
from uda.runs.config.methods import CHECK_VERSION
from uda.runs.config.settings import Settings
from uda.storage.atomic import encode
from uda.storage.run_files import RunFiles

Identity = dict[str, Any]

# A new setting may join an identity only where it differs from the value that gives the old
# behaviour, so that stored runs are still found. Method arguments at the class's default are left
# out, so a changed default needs an upgrade of stored identities.
ALWAYS = (
    *("seed", "selection", "dataset.name", "dataset.crop", "dataset.image_size"),
    *("backbone.library", "backbone.name", "backbone.pretrained", "backbone.frozen"),
)


def identify(settings: Settings, task: Task, backbone_fingerprint: str | None = None) -> Identity:
    """`backbone_fingerprint` is for a module that no setting describes."""
    identity = {"method": settings.method.name, **settings.values(*ALWAYS)}
    members = settings.committee.values()
    saved, consulted = ([m for m in members if m.saved == kind] for kind in (True, False))
    where_set = {
        "compare_with_source_only": settings.compare_with_source_only,
        "backbone.weights": backbone_fingerprint or _file_hash(settings.backbone.weights),
        "backbone.second": " + ".join(map(_network, saved[1:])),
        "backbone.views": len(saved) > 1 and [f"{m.crop} {m.image_size}" for m in saved],
        "backbone.adapter": settings.backbone.adapter,
        "backbone.adapter_rank": settings.backbone.adapter and settings.backbone.adapter_rank,
        "start_from": _file_hash(settings.start_from),
        "teacher": settings.teacher and RunFiles(settings.teacher).name,
        "embedding": settings.backbone.is_cached
        and settings.embedding != "auto"
        and settings.embedding,
        "dataset.augment": settings.dataset.augment,
        "dataset.augment.code": _own_code(settings.dataset.augment),
        "recipe": settings.estimate and CHECK_VERSION,
        "dataset.classes": settings.reads_names and task.classes,
        "dataset.group_column": settings.dataset.group_column,
        "dataset.prompt": settings.dataset.prompt,
        "dataset.unknown": settings.dataset.unknown,
        "dataset.protocol": settings.dataset.protocol_name,
        "estimate": settings.estimate and (" + ".join(map(_network, consulted)) or True),
    }
    identity |= {key: value for key, value in where_set.items() if value}
    identity |= settings.method.identity(settings)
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
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]


def _own_code(config: Any) -> list[str]:
    """A hash of each `_target_` in it that is not torch's or torchvision's."""
    names = (node.get("_target_", "torch.") for node in nodes_in(config))
    return [code_hash(get_object(n)) for n in names if not n.startswith(("torch.", "torchvision."))]


def _network(chosen: NetworkSettings) -> str:
    return " ".join(filter(None, (chosen.name, _file_hash(chosen.weights))))


def _file_hash(path: Path | None) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path else None


def _fingerprint(domain: Domain) -> str:
    """Covers contents, labels and file names, but not where the files lie."""
    digest = hashlib.sha256()
    for sample in domain.samples:
        digest.update(sample.digest + encode(f"{sample.label}\0{os.path.basename(sample.path)}\0"))
        digest.update(bytes(sample.group) + encode(sample.subject or ""))
    return f"{len(domain)} images with hash {digest.hexdigest()[:16]}"
