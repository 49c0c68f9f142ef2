"""Between training and writing: judge a model, fall back if need be, and calibrate it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from uda.data.batches.inputs import Features
from uda.evaluation.assessment import assess
from uda.evaluation.problems import by_member, given_answers, problem_of
from uda.evaluation.scores import BLOCK_ROWS
from uda.evaluation.verdict import cannot_tell
from uda.features.cache import Embed, FeatureCache
from uda.functional.labelling import MAX_TARGET_ROWS
from uda.functional.statistics import Statistics, class_statistics
from uda.inference.model import Model
from uda.methods import Method
from uda.networks.calibration import fit_calibration
from uda.runs.recall import DRAWN, with_recall

MAX_PER_CLASS = 200


class Conclusion(NamedTuple):
    """What result.json and the checkpoint gain.

    An estimate also gives the target's confidence [n], and in `spread` its features [n, d] and
    doubt [n], by which images are chosen for review.
    """

    result: dict[str, Any]
    stored: dict[str, Any]
    confidence: Tensor | None = None
    spread: tuple[Tensor, Tensor] | None = None


def conclude(
    method: Method,
    source_only: Method | None,
    recalled: Model | None,
    wants_estimate: bool,
    consulted: FeatureCache,
) -> Conclusion:
    """`recalled` is the model that stood in for the source. Every rank must call this."""
    data, splits, classes = method.data, method.data.splits, method.num_classes
    statistics = dict(recalled.statistics) if recalled else _source_statistics(method)
    if recalled and not method.backbone.frozen:
        statistics.pop("backbone", None)
    stored: dict[str, Any] = {"has_unknown": data.has_unknown, "statistics": statistics}
    name = f"second_opinion {consulted.views[0].network.fingerprint()}" if consulted.views else ""
    if why := _why_not(method, recalled, wants_estimate, name):
        return Conclusion(cannot_tell(why), stored)
    second: Embed = consulted
    if recalled and name:
        second = with_recall(consulted, recalled.statistics[name], recalled.classes)

    # A large target is judged by a sample, and the calibration then carries that to the rest.
    target = splits["target"]
    splits = {**splits, "target": target.sampled(MAX_TARGET_ROWS)}
    whole = problem_of(splits, lambda split: method.backbone_features(split.inputs), classes)
    views, outside = by_member(whole, [member.width for member in method.backbone.members]), None
    if name:
        outside = problem_of(splits, lambda s: second(s.domain.samples).features, classes)
        own = class_statistics(outside.source, outside.labels, classes)
        statistics.setdefault(name, own)

    def logits_of(model: Method) -> Tensor:
        return model.evaluate(Features(whole.target)).logits

    can_fall_back = source_only is not None and repr(method.head) == repr(source_only.head)
    found = assess(
        views,
        outside,
        logits_of(method).argmax(dim=1),
        logits_of(source_only).argmax(dim=1) if source_only and can_fall_back else None,
        given_answers(splits),
        method.classes,
        data.has_unknown,
    )
    found = method.trainer.strategy.broadcast(found)
    if source_only and found.result["fell_back"]:
        method.take_head(source_only.head)
    logits = logits_of(method)
    calibration = fit_calibration(whole.target, logits, found.beliefs)
    stored["calibration"] = dict(calibration.state_dict())
    is_sample = splits["target"] is not target
    features = method.backbone_features(target.inputs) if is_sample else whole.target
    blocks = (Features(block) for block in features.split(BLOCK_ROWS))
    confidence = torch.cat(
        [calibration(b.features, method.evaluate(b).logits).amax(1) for b in blocks]
    )
    doubt = 1 - confidence if is_sample else found.doubt
    return Conclusion(found.result, stored, confidence, (features, doubt))


def _why_not(method: Method, recalled: Model | None, is_wanted: bool, second: str) -> str | None:
    source = method.data.splits.get("source")
    if not is_wanted:
        return "No estimate was asked for. Add estimate=true to get one."
    if not source or (recalled and all(s.group != DRAWN for s in source.domain.samples)):
        return "There are no source images, and no statistics of them, to check the model against."
    if len(method.backbone.members) + bool(second) != 2:
        return "The estimate needs two backbones. Set second_opinion."
    if recalled and second and second not in recalled.statistics:
        return "The model does not hold what its source looks like to the second opinion."
    return None


def _source_statistics(method: Method) -> dict[str, Statistics]:
    if not (source := method.data.splits.get("source")):
        return {}
    by_class = ((source.labels == number).nonzero() for number in range(method.num_classes))
    rows = torch.cat([own[:MAX_PER_CLASS, 0] for own in by_class])
    features = method.backbone_features(source.inputs.subset(rows.tolist()))
    return {"backbone": class_statistics(features, source.labels[rows], method.num_classes)}
