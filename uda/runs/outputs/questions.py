"""What a run asks of its user: review.csv, audit.csv and suspects.csv."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from uda.data.batches.splits import Split
from uda.networks.heads import Outputs
from uda.recipe.suspects import Suspects
from uda.runs.answers import record_asked
from uda.runs.job import Job, content_order
from uda.runs.outputs.audit import draw_audit
from uda.runs.outputs.thumbnails import look_alike_groups, thumbnails
from uda.storage.csv_files import write_csv

SIDE = 144
COLUMNS = "path", "prediction", "label"
SUSPECTED_SHARE = 0.2  # suspects.csv lists so much of the source, though the summary counts fewer.


def write_questions(
    job: Job,
    splits: Mapping[str, Split],
    target: Outputs,
    details: Mapping[str, Any],
    review: Sequence[int],
    suspects: Suspects | None,
) -> dict[str, Any]:
    """Returns what the page needs. A file that may hold answers by now is left as it is."""
    predictions, classes = details["predictions"], details["classes"]
    shown: dict[str, Any] = {"review": _write_review(job, splits, predictions, review)}
    _write_audit(job)
    if suspects and job.task.source:
        _write_suspects(job, splits["source"], suspects)
    unknown = (predictions == len(classes) - 1).nonzero().squeeze(1)
    if job.settings.dataset.unknown and len(unknown):
        images = splits["target"].domain.subset(unknown.tolist())
        shown["unknown_groups"] = look_alike_groups(images, target.features[unknown])
    return shown


def _write_review(
    job: Job, splits: Mapping[str, Split], predictions: Tensor, order: Sequence[int]
) -> list[dict[str, Any]]:
    """Earlier answers follow the new questions."""
    target, classes = splits["target"].domain, job.task.classes or ()
    earlier = list(job.task.target_labelled.samples) if job.task.target_labelled else []
    samples = [target.samples[row] for row in order] + earlier
    labels = [*("" for _ in order), *(sample.label for sample in earlier)]
    digests = (sample.digest for sample in target.samples)
    predicted = dict(zip(digests, predictions.tolist(), strict=True))
    names = (classes[predicted[s.digest]] if s.digest in predicted else "" for s in samples)
    rows = [
        image | {"prediction": name, "label": label}
        for image, name, label in zip(thumbnails(samples, SIDE), names, labels, strict=True)
    ]
    record_asked(job.folder, samples)
    if not job.folder.review.exists():
        table = ([row[column] for column in COLUMNS] for row in rows)
        write_csv(job.folder.review, COLUMNS, table, for_excel=True)
    return rows


def _write_audit(job: Job) -> None:
    """Each set of answers gets a fresh order, so that none of them can have shaped the sample."""
    samples, answered = job.task.target.samples, job.task.target_labelled
    answers = {sample.digest: sample.label or "" for sample in answered.samples} if answered else {}
    taught = {row: answers[s.digest] for row, s in enumerate(samples) if s.digest in answers}
    seed = hashlib.sha256(str(job.settings.seed).encode() + b"".join(sorted(answers))).digest()
    listed = draw_audit(job.folder, taught, seed, content_order(job.task.target))
    record_asked(job.folder, (samples[row] for row in listed))


def _write_suspects(job: Job, source: Split, suspects: Suspects) -> None:
    samples, classes = source.domain.samples, job.task.classes or ()
    count = max(suspects.doubted, round(SUSPECTED_SHARE * len(samples)))
    pairs = zip(suspects.rows[:count], suspects.suggestions, strict=False)
    rows = ((samples[row].path, samples[row].label, classes[other]) for row, other in pairs)
    write_csv(job.folder.suspects, ("path", "label", "suggestion"), rows)
