"""From the dataset's settings to a checked task."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from uda.data import Domain, Task, read_domain
from uda.data.checks import check_task
from uda.data.custom import are_several
from uda.data.images.decoding import Decoding
from uda.data.labels.class_map import apply_class_map
from uda.data.readers.feature_files import feature_width
from uda.data.readers.options import Reading, SharedOptions, reading_as
from uda.data.sampling import sampled
from uda.errors import UdaError
from uda.messages import log
from uda.runs.answers import answers_about
from uda.runs.config.settings import Settings
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:
    from uda.inference.model import Model


def load_task(
    settings: Settings,
    start: "Model | None" = None,
    earlier: Mapping[str, Any] | None = None,
    say: Callable[[str], None] = log.info,
) -> Task:
    """`start` gives the classes where there is no source. `earlier` is a stored run's reading."""
    earlier, dataset = earlier or {}, settings.dataset
    given = dataset.model_dump(include=set(SharedOptions.model_fields)) | earlier.get("options", {})
    given["exclude"] += earlier.get("exclude", ())
    shared = Reading(**given, cache_dir=settings.cache)
    lists = (dataset.model_extra or {}).get("lists", {})
    with reading_as(shared):
        task = dataset.load(settings.task)
        if dataset.target_test is not None:
            options = lists.get("target_test", {})
            test = read_domain(dataset.target_test, "dataset.target_test", **options)
            task = replace(task, target_test=test)
        if (more := dataset.target_further) is not None:
            parts = [
                read_domain(one, role="predict") for one in (more if are_several(more) else [more])
            ]
            samples = [replace(sample, label=None) for part in parts for sample in part.samples]
            task = replace(task, target_further=Domain(parts[0].name, samples))
    if dataset.group_column and task.source:
        _require_subjects(task.source, dataset.group_column)
    if not earlier.get("target_labels", True):
        task = replace(task, target=task.target.relabelled([None] * len(task.target)))
    if dataset.target_labelled is not None:
        with reading_as(shared.for_answers()):
            options = lists.get("target_labelled", {})
            answers = answers_about(
                task.target, dataset.target_labelled, settings.runs_root, options, settings.follows
            )
        task = replace(task, target_labelled=answers)
    inherited = start.known_classes if start and not task.source else []
    if settings.teacher:
        result = RunFiles(settings.teacher).read_result()
        task = replace(task, has_unknown="unknown_share" in result)
        inherited = result["classes"][: -1 if task.has_unknown else None]
    added = [name for name in dataset.class_names() if name not in inherited]
    task = replace(task, classes=[*inherited, *added] or task.classes)
    if dataset.class_map:
        task = apply_class_map(task, dataset.class_map, dataset.encoding)
    bands = dataset.bands or (start.decoding.bands if start else None)
    if dataset.histograms is True and not feature_width(task):
        raise UdaError(
            "dataset.histograms is for feature files, and these are images. Leave it out."
        )
    if (histograms := dataset.histograms) is None:
        histograms = start.decoding.histograms if start else False
    decoding = Decoding(dataset.pixel_range, dataset.pixel_range, bands, histograms=histograms)
    decoding = replace(decoding, **earlier.get("decoding", {}))
    if dataset.sample:
        task = sampled(task, dataset.sample, settings.seed)
    if start and not task.source and dataset.unknown is None and settings.method.inherits_unknown:
        task = replace(task, has_unknown=start.has_unknown)  # An update keeps what was taught.
    unknown = dataset.unknown
    return check_task(task, settings.cache, dataset.skip_unreadable, unknown, decoding, say)


def _require_subjects(source: Domain, column: str) -> None:
    if lacking := [sample for sample in source.samples if sample.label and not sample.subject]:
        raise UdaError(
            f"dataset.group_column={column}: {len(lacking):,} source images have none, such as "
            f"{lacking[0].place}. Give the source as a table with its labels and that column, "
            "filled in on every row."
        )
