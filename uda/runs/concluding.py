"""Between training and writing: judge a model, fall back if need be, and calibrate it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uda.data.batches.inputs import Features
from uda.errors import UdaError
from uda.evaluation.assessment import assess
from uda.evaluation.problems import by_member, given_answers, problem_of
from uda.evaluation.scores import BLOCK_ROWS
from uda.evaluation.verdict import cannot_tell
from uda.functional.labelling import MAX_TARGET_ROWS
from uda.functional.statistics import Statistics, class_statistics
from uda.inference.model import Model
from uda.methods import Method
from uda.networks.calibration import fit_calibration
from uda.runs.recall import DRAWN
from uda.runs.second_opinion import SecondOpinion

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
    consult: Callable[[], SecondOpinion] | None,
) -> Conclusion:
    """`recalled` is the model that stood in for the source. Every rank must call this."""
    data, splits, classes = method.data, method.data.splits, method.num_classes
    statistics = dict(recalled.statistics) if recalled else _source_statistics(method)
    if recalled and not method.backbone.frozen:
        statistics.pop("backbone", None)
    stored: dict[str, Any] = {"has_unknown": data.has_unknown, "statistics": statistics}
    try:
        if not wants_estimate:
            raise UdaError("No estimate was asked for. Add estimate=true to get one.")
        second = _consult(method, recalled, consult)
    except UdaError as error:
        return Conclusion(cannot_tell(str(error)), stored)

    # A large target is judged by a sample, and the calibration then carries that to the rest.
    target = splits["target"]
    splits = {**splits, "target": target.sampled(MAX_TARGET_ROWS)}
    whole = problem_of(splits, lambda split: method.backbone_features(split.inputs), classes)
    views, outside = by_member(whole, [member.width for member in method.backbone.members]), None
    if second:
        outside = problem_of(splits, lambda s: second.embed(s.domain.samples).features, classes)
        own = class_statistics(outside.source, outside.labels, classes)
        statistics.setdefault(second.name, own)

    def logits_of(model: Method) -> Tensor:
        return model.evaluate(Features(whole.target)).logits

    can_fall_back = source_only is not None and method.has_layers_of(source_only.head)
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


def _consult(
    method: Method, recalled: Model | None, consult: Callable[[], SecondOpinion] | None
) -> SecondOpinion | None:
    source = method.data.splits.get("source")
    if not source or (recalled and all(s.group != DRAWN for s in source.domain.samples)):
        raise UdaError(
            "There are no source images, and no statistics of them, to check the model against."
        )
    if len(method.backbone.members) > 1:
        return None
    if not consult:
        raise UdaError("The estimate needs a second backbone. Set second_opinion.")
    return consult()


def _source_statistics(method: Method) -> dict[str, Statistics]:
    if not (source := method.data.splits.get("source")):
        return {}
    by_class = ((source.labels == number).nonzero() for number in range(method.num_classes))
    rows = torch.cat([own[:MAX_PER_CLASS, 0] for own in by_class])
    features = method.backbone_features(source.inputs.subset(rows.tolist()))
    return {"backbone": class_statistics(features, source.labels[rows], method.num_classes)}
