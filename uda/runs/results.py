"""The end of a run: the chosen model, its predictions and its result."""

import functools
import json
import logging
import math
import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from uda.callbacks.history import History
from uda.data import Domain
from uda.evaluation.diagnostics import MAX_ROWS, lemma_terms
from uda.evaluation.metrics import (
    class_accuracies,
    confusion_matrix,
    measure,
    scored_split,
    unknown_scores,
)
from uda.evaluation.scores import BLOCK_ROWS, has_collapsed
from uda.evaluation.thumbnails import extreme_examples
from uda.functional.schedules import sample_rows
from uda.methods import Method
from uda.networks import Outputs
from uda.runs.assembly import content_order
from uda.runs.concluding import Conclusion
from uda.runs.reviewing import write_review
from uda.runs.source_only import compare
from uda.storage.atomic import write_atomically
from uda.storage.checkpoints import write_tensors
from uda.storage.csv_files import write_csv
from uda.storage.run_files import RunFiles
from uda.storage.upgrade import FORMAT_VERSION

log = logging.getLogger(__name__)


def finish(
    method: Method,
    source_only: Method | None,
    conclusion: Conclusion,
    given_target: Domain,
    folder: RunFiles,
    history: History,
    described: dict[str, Any],
    started: float,
) -> None:
    """All ranks share the passes, with no autocast, as in `uda predict`. The first one writes."""
    trainer, splits = method.trainer, method.data.splits
    # First, so that the two models' outputs are never held together.
    comparison, plain = compare(source_only, splits) if source_only else (None, None)
    outputs_for = functools.cache(lambda split: method.evaluate(splits[split].inputs))
    scores, target = measure(splits, outputs_for), outputs_for("target")
    source, labels = _source_sample(method, target)
    if comparison and plain is not None:
        changed = int((plain != target.logits.argmax(dim=1)).sum())
        comparison |= {"predictions_changed": changed, "predictions": len(plain)}
    columns, own = method.prediction_columns(target), method.diagnose(target)
    confusion = None
    if scored := scored_split(splits):
        confusion = confusion_matrix(outputs_for(scored).logits, splits[scored].labels)
    method.stored_extras = conclusion.stored
    trainer.save_checkpoint(folder.model, weights_only=True)
    if trainer.is_global_zero:
        numbers = {name: value for name, value in own.items() if isinstance(value, float)}
        details = own | columns | _details(method, source, labels, target, conclusion.confidence)
        details |= {} if confusion is None else {"confusion": confusion}
        predictions = details["predictions"]
        features, doubt = conclusion.spread or (target.features, 1 - details["confidence"])
        details |= write_review(folder, method.data, predictions, features, doubt)
        _write_predictions(folder.predictions, given_target, details, ["confidence", *columns])
        write_tensors(folder.diagnostics, details)
        history.write(folder.metrics, is_final=True)
        result = _description(method) | described | _scores(scores, details, history)
        result |= conclusion.result | {"source_only": comparison}
        if method.data.has_unknown:
            result |= unknown_scores(predictions, confusion, method.num_classes)
        result["collapsed"] = has_collapsed(target.logits)
        if result["collapsed"] and result["estimated_accuracy"] is None:
            log.warning(
                f"Predictions have collapsed onto about {result['effective_classes']:.1f} of the "
                f"{len(method.classes)} classes. Unless the target really holds so few, distrust "
                "this model, and compare it with method=source_only."
            )
        result["diagnostics"] = lemma_terms(source, labels, target) | numbers
        _say_if_it_fails_its_source(result)
        result["seconds"] = round(time.monotonic() - started, 1)
        write_atomically(folder.result, json.dumps(result, indent=2) + "\n")
    trainer.strategy.barrier()


def _say_if_it_fails_its_source(result: dict[str, Any]) -> None:
    """Nearer to guessing than to being right, on held-out images if there are any."""
    accuracy, error = result["source_validation_accuracy"], result["diagnostics"]["source_error"]
    if accuracy is None and error is not None:
        accuracy = 1 - error
    if accuracy is not None and accuracy < (1 + 1 / len(result["classes"])) / 2:
        message = (
            f"The model is right on only {accuracy:.0%} of the source's own images, so distrust it "
            "on the target. Check the labels, and that no crop or flip hides what they depend on."
        )
        log.warning(message)
        result["verdict_reasons"].append(message)
        result["verdict"] = "check" if result["verdict"] == "reliable" else result["verdict"]


def _source_sample(method: Method, target: Outputs) -> tuple[Outputs, torch.Tensor]:
    """Outputs and labels of some source images, or of none where the run has none."""
    if not (split := method.data.splits.get("source")):
        return Outputs(target.logits[:0], (target.features[:0],)), torch.zeros(0, dtype=torch.long)
    rows = sample_rows(len(split.labels), MAX_ROWS)
    return method.evaluate(split.inputs.subset(rows.tolist())), split.labels[rows]


def _details(
    method: Method,
    source: Outputs,
    labels: torch.Tensor,
    target: Outputs,
    calibrated: torch.Tensor | None,
) -> dict[str, Any]:
    """What the figures and the report need, so that they need neither the data nor the model."""
    splits = method.data.splits
    surest = (block.softmax(dim=1).max(dim=1) for block in target.logits.split(BLOCK_ROWS))
    confidence, predictions = map(torch.cat, zip(*surest, strict=True))
    confidence = confidence if calibrated is None else calibrated
    rows, classes = sample_rows(len(predictions), MAX_ROWS), method.num_classes
    every_label = splits["source"].labels if "source" in splits else labels
    return {
        "classes": method.classes,
        "source_features": source.features.half(),
        "source_labels": labels,
        "source_counts": every_label.bincount(minlength=classes),
        "target_features": target.features[rows].half(),
        "target_rows": rows,
        "target_labels": splits["target"].labels,
        "predictions": predictions,
        "confidence": confidence,
        "batch_size": method.data.batch_size,
        "examples": extreme_examples(splits["target"].domain, predictions, confidence, classes),
    }


def _write_predictions(
    path: Path, target: Domain, details: dict[str, Any], columns: list[str]
) -> None:
    input_order = torch.tensor(content_order(target)).argsort()
    paths = (sample.path for sample in target.samples)
    names = (details["classes"][number] for number in details["predictions"][input_order].tolist())
    values = (details[name].cpu()[input_order].tolist() for name in columns)
    write_csv(path, ["path", "prediction", *columns], zip(paths, names, *values, strict=True))


def _description(method: Method) -> dict[str, Any]:
    packages = "uda-lightning", "torch", "torchvision", "lightning", "timm", "transformers"
    return {
        "format_version": FORMAT_VERSION,
        "title": method.title_with_terms,
        "classes": method.classes,
        "frozen": method.backbone.frozen,
        "embedding": method.backbone.embedding,
        "steps": method.trainer.global_step,
        "world_size": method.trainer.world_size,
        "precision": method.trainer.precision,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }


def _scores(scores: dict[str, float], details: dict[str, Any], history: History) -> dict[str, Any]:
    accuracies = "target_accuracy", "target_mean_class_accuracy"
    result: dict[str, Any] = dict.fromkeys((*accuracies, "source_validation_accuracy")) | scores
    for name in accuracies:
        by_epoch = (row[name] for row in history.rows.values() if name in row)
        result[f"oracle_{name}"] = max(by_epoch, default=None)
    result["per_class_accuracy"] = None
    if "confusion" in details:
        pairs = zip(
            details["classes"], class_accuracies(details["confusion"]).tolist(), strict=True
        )
        result["per_class_accuracy"] = {name: v for name, v in pairs if not math.isnan(v)}
    return result
