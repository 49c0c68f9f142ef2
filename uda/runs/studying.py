"""From a run's splits to the recipe's study of them. The target's scoring labels are not read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from uda.data.batches.splits import Split
from uda.errors import UdaError
from uda.features.class_names import has_text_tower, name_features
from uda.functional.statistics import Statistics
from uda.inference.model import Model
from uda.networks.backbones.dormant import Frozen
from uda.recipe.given import NO_ROWS, Given, Member
from uda.recipe.learning import Study, study
from uda.runs.job import Job


def study_of(
    job: Job, backbone: Frozen, splits: Mapping[str, Split], features_of: Callable[[Split], Tensor]
) -> Study:
    """`features_of` gives those of the backbone's members, side by side."""
    saved, consulted = backbone.members, [view.network for view in job.consulted.views]
    networks, widths = [*saved, *consulted], [member.width for member in saved]

    def by_member(split: Split | None, joint: Tensor | None = None) -> list[Any]:
        if split is None:
            return [None] * len(networks)
        joint = features_of(split) if joint is None else joint
        return [*joint.split(widths, dim=1), *job.consulted.by_view(split.domain.samples)]

    source, outside = splits["source"] if job.task.source else None, _outside_the_target(splits)
    target = features_of(splits["target"])
    keys = [f"member {number}" for number in range(len(saved))]
    keys += [f"second_opinion {network.fingerprint()}" for network in consulted]
    remembered = _statistics(job.recalled, job.classes, widths)
    parts = by_member(splits["target"], target), by_member(source), by_member(outside)
    members = [
        Member(
            own, theirs, others, _names(job, network), remembered.get(key), network in saved, key
        )
        for key, network, own, theirs, others in zip(keys, networks, *parts, strict=True)
        # A consulted member that the model knows nothing of has nothing to say.
        if not remembered or key in remembered
    ]
    given = Given(
        members,
        job.classes,
        labels=source.labels if source else NO_ROWS,
        groups=torch.tensor([sample.group for sample in source.domain.samples]) if source else None,
        outside_labels=outside.labels if outside else NO_ROWS,
        unknown=job.task.has_unknown,
        earlier=logits_of(job.recalled, target, job.classes) if job.recalled else None,
        set_aside=job.set_aside,
        searches=bool(job.settings.dataset.unknown),
    )
    return study(given)


@torch.no_grad()
def logits_of(model: Model, features: Tensor, classes: Sequence[str]) -> Tensor:
    """Its backbone's features [n, d] → logits [n, K] of `classes`, −inf for one that it lacks."""
    if not set(model.classes) & set(classes):
        raise UdaError("dataset.class_map leaves none of the model's classes. Leave it out.")
    logits = model.head.cpu()(features).logits
    numbers = {name: number for number, name in enumerate(model.classes)}
    padded = torch.cat([logits, torch.full((len(logits), 1), -torch.inf)], dim=1)
    return padded[:, [numbers.get(name, -1) for name in classes]]


def _outside_the_target(splits: Mapping[str, Split]) -> Split | None:
    if not (answered := splits.get("target_labelled")):
        return None
    inside = {sample.digest for sample in splits["target"].domain.samples}
    rows = [row for row, s in enumerate(answered.domain.samples) if s.digest not in inside]
    return answered.subset(rows) if rows else None


def require_text_tower(job: Job, backbone: Frozen) -> None:
    networks = [*backbone.members, *(view.network for view in job.consulted.views)]
    if job.settings.reads_names and not any(map(has_text_tower, networks)):
        raise UdaError(
            "Class names are read by SigLIP, which this run does not have. Use experiment=best or "
            "backbone=siglip_base, or leave out dataset.classes and dataset.prompt."
        )


def _names(job: Job, network: Any) -> Tensor | None:
    if not (job.settings.reads_names and has_text_tower(network)):
        return None
    known = job.classes[:-1] if job.task.has_unknown else job.classes
    return name_features(network, known, job.settings.dataset.prompt, job.space)


def _statistics(
    model: Model | None, classes: list[str], widths: list[int]
) -> dict[str, Statistics]:
    """A trained model has those of its whole backbone, whose columns are its members'."""
    if not model or classes[: len(model.known_classes)] != model.known_classes:
        return {}
    known = len(model.known_classes)
    found = {key: own for key, own in model.statistics.items() if key != "backbone"}
    if "member 0" not in found and (whole := model.statistics.get("backbone")):
        parts = zip(whole["means"].split(widths, 1), whole["spread"].split(widths, 1), strict=True)
        for number, (means, spread) in enumerate(parts):
            found[f"member {number}"] = {**whole, "means": means, "spread": spread}
    if "member 0" not in found or not found["member 0"]["counts"].any():
        return {}
    return {
        key: {**own, "counts": own["counts"][:known], "means": own["means"][:known]}
        for key, own in found.items()
    }
