"""What a run asks of its user: review.csv, audit.csv and suspects.csv, and their images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor

from uda.answers.forms import REVIEW_COLUMNS
from uda.answers.home import Answers
from uda.data import Sample
from uda.data.batches.splits import Split, given_answers
from uda.recipe.suspects import Suspects
from uda.runs.answers import record_asked
from uda.runs.fitted import Fitted
from uda.runs.job import Job
from uda.runs.outputs.thumbnails import extreme_rows, is_file, look_alike_groups, thumbnails
from uda.storage.csv_files import write_csv

SIDE = 288
WHOLE_TARGET, SHOWN_AUDIT, SHOWN_SUSPECTS = 300, 60, 24  # How many images report.html holds.
PER_CLASS, MAX_SOURCE_EXAMPLES = 3, 100
SUSPECTED_SHARE = 0.2  # suspects.csv lists so much of the source, though the summary counts fewer.


def write_questions(
    job: Job, answers: Answers, fitted: Fitted, details: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns what the page needs. A file that may hold answers by now is left as it is."""
    splits, suspects, target = fitted.splits, fitted.suspects, fitted.outputs_for("target")
    predictions, samples = details["predictions"], splits["target"].domain.samples
    review = [row for row in fitted.review if answers.is_open(samples[row].content.hex())]
    shown: dict[str, Any] = {
        "review": _write_review(job, splits, predictions, review),
        "decoding": asdict(samples[0].decoding),
        "are_files": is_file(samples[0]),
    }
    held = {image["path"] for image in shown["review"]}

    def pictured(more: Sequence[Sample]) -> list[dict[str, Any]]:
        new = [sample for sample in more if sample.path not in held]
        held.update(sample.path for sample in new)
        return thumbnails(new, SIDE, job.settings.report)

    record_asked(job.folder, drawn := [job.task.target.samples[row] for row in answers.listed])
    shown["examples"] = pictured(drawn[:SHOWN_AUDIT])
    ends = extreme_rows(predictions, details["confidence"], given_answers(splits) < 0)
    others = samples if len(samples) <= WHOLE_TARGET else [samples[row] for row in ends]
    shown["examples"] += pictured(others)
    moved = {one for *_, own in (details["changes"] or {}).get("moves", ()) for one in own}
    shown["examples"] += pictured([one for one in samples if moved and one.content.hex() in moved])
    unknown = (predictions == len(details["classes"]) - 1).nonzero().squeeze(1)
    if job.task.has_unknown and len(unknown):
        shown["unknown_groups"] = []
        for size, rows in look_alike_groups(target.features[unknown]):
            typical = [samples[row] for row in unknown[rows].tolist()]
            shown["examples"] += pictured(typical)
            paths = [{"path": sample.path} for sample in typical]
            shown["unknown_groups"].append({"size": size, "examples": paths})
    if job.task.source:
        shown["source_examples"] = _source_examples(job, splits["source"], suspects)
        shown["suspects"] = _write_suspects(job, splits["source"], suspects) if suspects else []
    return shown


def _write_review(
    job: Job, splits: Mapping[str, Split], predictions: Tensor, order: Sequence[int]
) -> list[dict[str, Any]]:
    """Earlier answers follow the new questions."""
    target, classes = splits["target"].domain, job.classes
    earlier = list(job.task.target_labelled.samples) if job.task.target_labelled else []
    samples = [target.samples[row] for row in order] + earlier
    labels = [*("" for _ in order), *(sample.label for sample in earlier)]
    digests = (sample.digest for sample in target.samples)
    predicted = dict(zip(digests, predictions.tolist(), strict=True))
    names = (classes[predicted[s.digest]] if s.digest in predicted else "" for s in samples)
    images = thumbnails(samples, SIDE, job.settings.report)
    rows = [
        image | {"prediction": name, "label": label}
        for image, name, label in zip(images, names, labels, strict=True)
    ]
    record_asked(job.folder, samples)
    if not job.folder.review.exists():
        table = ([row[column] for column in REVIEW_COLUMNS] for row in rows)
        write_csv(job.folder.review, REVIEW_COLUMNS, table, for_excel=True)
    return rows


def _write_suspects(job: Job, source: Split, suspects: Suspects) -> list[dict[str, Any]]:
    """Returns the first of them, for the page."""
    samples, classes = source.domain.samples, job.classes
    count = max(suspects.doubted, round(SUSPECTED_SHARE * len(samples)))
    pairs = zip(suspects.rows[:count], suspects.suggestions, strict=False)
    rows = ((samples[row].path, samples[row].label, classes[other]) for row, other in pairs)
    write_csv(job.folder.suspects, ("path", "label", "suggestion"), rows)
    first = [samples[row] for row in suspects.rows[: min(suspects.doubted, SHOWN_SUSPECTS)]]
    images = thumbnails(first, SIDE, job.settings.report)
    return [
        image | {"label": sample.label, "suggestion": classes[other]}
        for image, sample, other in zip(images, first, suspects.suggestions, strict=False)
    ]


def _source_examples(job: Job, source: Split, suspects: Suspects | None) -> list[dict[str, Any]]:
    """A few of each class. The rows are in the order of their hashes, which is as good as any."""
    doubted = set(map(int, suspects.rows[: suspects.doubted])) if suspects else set()
    count = max(1, min(PER_CLASS, MAX_SOURCE_EXAMPLES // len(job.classes)))
    by_class: dict[str | None, list[Sample]] = defaultdict(list)
    for row, sample in enumerate(source.domain.samples):
        if len(by_class[sample.label]) < count and row not in doubted:
            by_class[sample.label].append(sample)
    chosen = [sample for own in by_class.values() for sample in own]
    images = thumbnails(chosen, SIDE, job.settings.report)
    return [image | {"label": sample.label} for image, sample in zip(images, chosen, strict=True)]
