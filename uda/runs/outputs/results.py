"""The end of a run: its predictions, its questions and, last, its result."""

import json
import math
import platform
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import torch

from uda.answers.audit import conclusion
from uda.data.batches.splits import given_answers
from uda.evaluation import metrics
from uda.evaluation.diagnostics import MAX_ROWS, lemma_terms
from uda.evaluation.scores import BLOCK_ROWS, has_collapsed
from uda.evaluation.unknown import unknown_scores
from uda.functional.schedules import sample_rows
from uda.messages import log
from uda.recipe.findings import cannot_tell
from uda.runs.config.identity import settings_used
from uda.runs.fitted import Fitted
from uda.runs.job import Job, content_order
from uda.runs.outputs.changes import changes_since
from uda.runs.outputs.inheritance import open_answers, predecessors
from uda.runs.outputs.questions import write_questions
from uda.storage.atomic import write_atomically
from uda.storage.checkpoints import write_tensors
from uda.storage.csv_files import write_csv
from uda.storage.upgrade import FORMAT_VERSION

PACKAGES = "uda-lightning", "torch", "torchvision", "lightning", "timm", "transformers"
NOT_ASKED = cannot_tell(
    "Only with estimate=true does it check that the images are like the source's."
)


def write_results(job: Job, fitted: Fitted, scores: Mapping[str, Any], title: str) -> None:
    details = _details(job, fitted)
    _write_predictions(job, details, ["confidence", *fitted.columns])
    result = _description(job, fitted, title)
    result["versions"] = {"python": platform.python_version()} | {p: version(p) for p in PACKAGES}
    result |= _accuracies(scores, details, list(fitted.logged.values()))
    unasked = NOT_ASKED.after_falling_back() if fitted.findings.fell_back else NOT_ASKED
    result |= (fitted.findings if job.settings.estimate else unasked)._asdict()
    result |= _diagnoses(job, fitted, details)
    result |= {"traded": fitted.traded} if fitted.traded else {}
    _warn(result, fitted.source_accuracy)
    answers = open_answers(job, result, parents := predecessors(job))
    details["changes"] = changes_since(parents[-1], answers) if parents else None
    details |= write_questions(job, answers, fitted, details)
    write_tensors(job.folder.diagnostics, details)
    with answers.changing():  # What it inherits may measure it already.
        pass
    result |= conclusion(answers.found)
    result["seconds"] = round(time.monotonic() - job.started, 1)
    write_atomically(job.folder.result, json.dumps(result, indent=2) + "\n")


def _description(job: Job, fitted: Fitted, title: str) -> dict[str, Any]:
    settings = job.settings
    return {
        "format_version": FORMAT_VERSION,
        "title": title,
        "frozen": fitted.model.spec["frozen"],
        "embedding": fitted.model.stored["embedding"],
        "steps": fitted.steps,
        "selected_step": fitted.selected_step,
        "precision": fitted.precision,
        "method": settings.method.name,
        "dataset": settings.dataset.name,
        "protocol": settings.dataset.protocol_name,
        "task": job.name,
        "seed": settings.seed,
        "backbone": settings.backbone.label,
        "adapter": settings.backbone.adapter,
        "selection": settings.selection,
        "method_defaults": settings.method.defaults,
        "settings": settings_used(job.folder.identity, settings.method.defaults),
        "classes": job.classes,
        "world_size": job.placement.processes,
    }


def _details(job: Job, fitted: Fitted) -> dict[str, Any]:
    """What the figures and the report need, so that they need neither the data nor the model."""
    splits, classes, target = fitted.splits, job.classes, fitted.outputs_for("target")
    surest = (block.softmax(dim=1).max(dim=1) for block in target.logits.split(BLOCK_ROWS))
    confidence, predictions = map(torch.cat, zip(*surest, strict=True))
    answers = given_answers(splits)
    is_overruled = (answers >= 0) & (answers != predictions)  # The user's word stands.
    confidence, predictions = (
        confidence.masked_fill(is_overruled, 1),
        answers.where(is_overruled, predictions),
    )
    (source, labels), rows = fitted.source_sample(), sample_rows(len(predictions), MAX_ROWS)
    every_label = splits["source"].labels if "source" in splits else labels
    details = {
        **fitted.diagnosed,
        **fitted.columns,
        "classes": classes,
        "source_features": source.features.half(),
        "source_labels": labels,
        "source_counts": every_label.bincount(minlength=len(classes)),
        "target_features": target.features[rows].half(),
        "target_rows": rows,
        "target_labels": splits["target"].labels,
        "predictions": predictions,
        "confidence": confidence,
        "batch_size": job.settings.dataset.batch_size,
    }
    if scored := metrics.scored_split(splits):
        logits = fitted.outputs_for(scored).logits
        details["confusion"] = metrics.confusion_matrix(logits, splits[scored].labels)
    return details


def _write_predictions(job: Job, details: Mapping[str, Any], columns: list[str]) -> None:
    input_order = torch.tensor(content_order(job.task.target)).argsort()
    paths = (sample.path for sample in job.task.target.samples)
    names = (details["classes"][number] for number in details["predictions"][input_order].tolist())
    values = (details[name].cpu()[input_order].tolist() for name in columns)
    rows = zip(paths, names, *values, strict=True)
    write_csv(job.folder.predictions, ["path", "prediction", *columns], rows)


def _accuracies(
    scores: Mapping[str, Any], details: Mapping[str, Any], epochs: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    accuracies = "target_accuracy", "target_mean_class_accuracy"
    result: dict[str, Any] = dict.fromkeys((*accuracies, "source_validation_accuracy")) | dict(
        scores
    )
    for name in accuracies:
        result[f"oracle_{name}"] = max((row[name] for row in epochs if name in row), default=None)
    result["per_class_accuracy"] = None
    if "confusion" in details:
        recalls = metrics.class_accuracies(details["confusion"]).tolist()
        pairs = zip(details["classes"], recalls, strict=True)
        result["per_class_accuracy"] = {name: v for name, v in pairs if not math.isnan(v)}
    return result


def _diagnoses(job: Job, fitted: Fitted, details: Mapping[str, Any]) -> dict[str, Any]:
    target, predictions = fitted.outputs_for("target"), details["predictions"]
    numbers = {name: value for name, value in fitted.diagnosed.items() if isinstance(value, float)}
    result: dict[str, Any] = {
        "source_only": None,
        "suspects": fitted.suspects.doubted if fitted.suspects else None,
        "collapsed": has_collapsed(target.logits),
        "diagnostics": lemma_terms(*fitted.source_sample(), target) | numbers,
    }
    if comparison := fitted.comparison():
        scores, theirs = comparison
        changed = int((theirs != predictions).sum())
        result["source_only"] = scores | {
            "predictions_changed": changed,
            "predictions": len(theirs),
        }
    if job.task.has_unknown:
        share = float((predictions == len(details["classes"]) - 1).double().mean())
        confusion = details["confusion"].numpy() if "confusion" in details else None
        result |= unknown_scores(share, confusion)
    return result


def _warn(result: dict[str, Any], source_accuracy: float | None) -> None:
    """Of a collapse, and of a model that is nearer to guessing than to right on its source."""
    classes, held_out = len(result["classes"]), result["source_validation_accuracy"]
    if result["collapsed"]:
        log.warning(
            f"Predictions have collapsed onto about {result['effective_classes']:.1f} of the "
            f"{classes} classes. Unless the target really holds so few, distrust this model, and "
            "compare it with method=source_only."
        )
    accuracy = source_accuracy if held_out is None else held_out
    if accuracy is not None and accuracy < (1 + 1 / classes) / 2:
        hider = (
            "a column of far larger values"
            if result["backbone"] == "features"
            else "a crop or flip"
        )
        message = (
            f"The model is right on only {accuracy:.0%} of the source's own images, so distrust it "
            f"on the target. Check the labels, and whether {hider} hides what they depend on."
        )
        log.warning(message)
        result["verdict_reasons"] = [*result["verdict_reasons"], message]
