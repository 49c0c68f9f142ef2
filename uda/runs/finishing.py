"""The end of a run: the chosen model, its predictions and its result."""

import functools
import json
import logging
import math
import platform
import time
from importlib.metadata import version
from typing import Any

import torch

from uda.callbacks import Evaluation
from uda.callbacks.history import History
from uda.callbacks.storage import FORMAT_VERSION, write_tensors
from uda.data import Task
from uda.evaluation.diagnostics import MAX_ROWS, error_rate, proxy_a_distance
from uda.evaluation.metrics import class_accuracies, confusion_matrix, measure, scored_split
from uda.evaluation.scores import has_collapsed, sample_rows
from uda.evaluation.spreadsheets import write_csv
from uda.evaluation.thumbnails import extreme_examples
from uda.files import write_atomically
from uda.methods import Method
from uda.networks import Outputs
from uda.runs.assembly import content_order
from uda.runs.comparison import compare
from uda.runs.folder import RunFolder
from uda.runs.identity import method_defaults
from uda.runs.tracking import Tracker

log = logging.getLogger(__name__)


def finish(
    method: Method,
    source_only: Method | None,
    task: Task,
    folder: RunFolder,
    history: History,
    evaluation: Evaluation,
    tracker: Tracker | None,
    started: float,
) -> None:
    """All ranks share the passes, in float32 as `uda predict` runs them. The first one writes."""
    trainer, splits = method.trainer, method.data.splits
    method.load_state_dict(evaluation.best_weights, strict=False)
    outputs_for = functools.cache(lambda split: method.evaluate(splits[split].inputs))
    scores = measure(splits, outputs_for)
    rows = sample_rows(len(splits["source"].domain), MAX_ROWS)
    source = method.evaluate(splits["source"].inputs.subset(rows.tolist()))
    comparison = compare(source_only, outputs_for("target").logits) if source_only else None
    trainer.save_checkpoint(folder.model, weights_only=True)
    if trainer.is_global_zero:
        target, scored = outputs_for("target"), scored_split(splits)
        details = _details(method, source, splits["source"].labels[rows], target)
        if scored:
            details["confusion"] = confusion_matrix(
                outputs_for(scored).logits, splits[scored].labels
            )
        _write_predictions(folder, task, method.classes, details)
        write_tensors(folder.diagnostics, details)
        history.write(folder.metrics)
        result = _description(method, folder) | _scores(scores, details, history, method.classes)
        result["selected_step"] = evaluation.best_step or trainer.global_step
        result["source_only"] = comparison
        result["collapsed"] = has_collapsed(target.logits)
        if result["collapsed"]:
            log.warning(
                f"Predictions have collapsed onto about {result['effective_classes']:.1f} of the "
                f"{len(method.classes)} classes. Unless the target really holds so few, distrust "
                "this model, and compare it with method=source_only."
            )
        result["diagnostics"] = _lemma_terms(method, source, details["source_labels"], target)
        result["seconds"] = round(time.monotonic() - started, 1)
        if tracker:
            tracker.summarise(result, details, folder)
        write_atomically(folder.result, json.dumps(result, indent=2) + "\n")
    trainer.strategy.barrier()


def _details(
    method: Method, source: Outputs, labels: torch.Tensor, target: Outputs
) -> dict[str, Any]:
    """What the figures and the report need, so that they need neither the data nor the model."""
    split = method.data.splits["target"]
    confidence, predictions = target.logits.softmax(dim=1).max(dim=1)
    rows = sample_rows(len(predictions), MAX_ROWS)
    details: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": method.classes,
        "source_features": source.features.half(),
        "source_labels": labels,
        "source_counts": method.data.splits["source"].labels.bincount(minlength=method.num_classes),
        "target_features": target.features[rows].half(),
        "target_rows": rows,
        "target_labels": split.labels,
        "predictions": predictions,
        "confidence": confidence,
        "batch_size": method.data.batch_size,
    }
    if known := getattr(method, "pseudo_labels", None):
        details["distances"], details["trust"], mixture = known.assess(target)
        details["mixture"] = mixture._asdict()
    trust = details.get("trust", confidence)
    details["examples"] = extreme_examples(split.domain, predictions, trust, len(method.classes))
    return details


def _write_predictions(
    folder: RunFolder, task: Task, classes: list[str], details: dict[str, Any]
) -> None:
    header = ["path", "prediction", *(name for name in ("confidence", "trust") if name in details)]
    input_order = torch.tensor(content_order(task.target)).argsort()
    paths = (sample.path for sample in task.target.samples)
    names = (classes[number] for number in details["predictions"][input_order].tolist())
    values = (details[name][input_order].tolist() for name in header[2:])
    write_csv(folder.predictions, header, zip(paths, names, *values, strict=True))


def _description(method: Method, folder: RunFolder) -> dict[str, Any]:
    settings, packages = folder.settings, ("uda-lightning", "torch", "torchvision", "lightning")
    return {
        "format_version": FORMAT_VERSION,
        "method": settings.method.name,
        "title": method.title,
        "dataset": settings.dataset.name,
        "task": folder.task,
        "seed": settings.seed,
        "backbone": settings.backbone.label,
        "frozen": method.backbone.frozen,
        "selection": settings.selection,
        "steps": method.trainer.global_step,
        "world_size": method.trainer.world_size,
        "precision": method.trainer.precision,
        "method_defaults": method_defaults(settings),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }


def _scores(
    scores: dict[str, float], details: dict[str, Any], history: History, classes: list[str]
) -> dict[str, Any]:
    accuracies = "target_accuracy", "target_mean_class_accuracy"
    result: dict[str, Any] = dict.fromkeys((*accuracies, "source_validation_accuracy")) | scores
    for name in accuracies:
        by_epoch = (row[name] for row in history.rows.values() if name in row)
        result[f"oracle_{name}"] = max(by_epoch, default=None)
    result["per_class_accuracy"] = None
    if "confusion" in details:
        pairs = zip(classes, class_accuracies(details["confusion"]).tolist(), strict=True)
        result["per_class_accuracy"] = {name: v for name, v in pairs if not math.isnan(v)}
    return result


def _lemma_terms(
    method: Method, source: Outputs, labels: torch.Tensor, target: Outputs
) -> dict[str, float | None]:
    known = getattr(method, "pseudo_labels", None)
    refreshed = known is not None and known.pi.any()
    return {
        "source_error": error_rate(source.logits, labels),
        "pseudo_label_disagreement": error_rate(target.logits, known.labels)
        if known and refreshed
        else None,
        "proxy_a_distance": proxy_a_distance(source.features, target.features),
    }
