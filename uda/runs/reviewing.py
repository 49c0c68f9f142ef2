"""What a run offers for labelling: review.csv, and the same images for its page."""

from typing import Any

from torch import Tensor

from uda.data import PairedDataModule
from uda.evaluation.problems import given_answers
from uda.evaluation.review import review_order
from uda.evaluation.thumbnails import look_alike_groups, thumbnails
from uda.runs.answers import record_asked
from uda.storage.csv_files import write_csv
from uda.storage.run_files import RunFiles

SIDE = 144
COLUMNS = "path", "prediction", "label"


def write_review(
    run: RunFiles, data: PairedDataModule, predictions: Tensor, features: Tensor, doubt: Tensor
) -> dict[str, Any]:
    """Returns what the page needs. Earlier answers follow the new questions."""
    target, answered = data.splits["target"].domain, data.splits.get("target_labelled")
    order = review_order(features, doubt, given_answers(data.splits) >= 0)
    earlier = list(answered.domain.samples) if answered else []
    samples = [target.samples[row] for row in order] + earlier
    labels = [""] * len(order) + [sample.label for sample in earlier]
    shown, pairs = (
        {s.digest for s in samples},
        zip(target.samples, predictions.tolist(), strict=True),
    )
    predicted = {sample.digest: number for sample, number in pairs if sample.digest in shown}
    names = (data.classes[predicted[s.digest]] if s.digest in predicted else "" for s in samples)
    rows = [
        image | {"prediction": name, "label": label}
        for image, name, label in zip(thumbnails(samples, SIDE), names, labels, strict=True)
    ]
    record_asked(run, samples)
    if not run.review.exists():  # It may hold answers by now.
        write_csv(
            run.review,
            COLUMNS,
            ([row[column] for column in COLUMNS] for row in rows),
            for_excel=True,
        )
    details: dict[str, Any] = {"review": rows}
    unknown = (predictions == len(data.classes) - 1).nonzero().squeeze(1)
    if data.has_unknown and len(unknown):
        images = target.subset(unknown.tolist())
        details["unknown_groups"] = look_alike_groups(images, features[unknown])
    return details
