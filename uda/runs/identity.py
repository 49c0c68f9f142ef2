"""A run's identity: its data, and the settings that change its result."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

from uda.arguments import keyword_parameters
from uda.data.domain import Domain, Task
from uda.files import encode
from uda.runs.settings import Settings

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


def identify(settings: Settings, task: Task, backbone_fingerprint: str | None = None) -> Identity:
    """`backbone_fingerprint` is for a module that no setting describes."""
    identity = {
        "method": settings.method.name,
        "seed": settings.seed,
        "selection": settings.selection,
    }
    for group, names in SETTINGS.items():
        identity |= {f"{group}.{name}": getattr(getattr(settings, group), name) for name in names}
    defaults = method_defaults(settings)
    for name, value in settings.method.arguments.items():
        if value != defaults[f"method.{name}"]:
            identity[f"method.{name}"] = value
    if settings.compare_with_source_only:
        identity["compare_with_source_only"] = True
    if weights := settings.backbone.weights:
        identity["backbone.weights"] = hashlib.sha256(weights.read_bytes()).hexdigest()[:16]
    if backbone_fingerprint:
        identity["backbone.weights"] = backbone_fingerprint
    domains = {"source": task.source, "target": task.target, "target_test": task.target_test}
    identity |= {f"data.{name}": _fingerprint(domain) for name, domain in domains.items() if domain}
    return json.loads(json.dumps(identity))


def method_defaults(settings: Settings) -> dict[str, Any]:
    parameters = keyword_parameters(settings.method.cls)
    return {f"method.{name}": default for name, (_, default) in parameters.items()}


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


def _fingerprint(domain: Domain) -> str:
    """Covers contents, labels and file names, but not where the files lie."""
    digest = hashlib.sha256()
    for sample in domain.samples:
        digest.update(sample.digest + encode(f"{sample.label}\0{os.path.basename(sample.path)}\0"))
    return f"{len(domain)} images with hash {digest.hexdigest()[:16]}"
