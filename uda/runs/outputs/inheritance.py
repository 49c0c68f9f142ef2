"""A new run's record of answers, from its predecessors', and the plan of its audit."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from uda.answers.home import Answers, store_plan, stored_plan
from uda.answers.lineage import contents_of
from uda.answers.plan import Plan, draw, labels_of, predictions_hash
from uda.answers.record import Entry, Record, changed_at
from uda.data.custom import are_several
from uda.data.domain import Sample
from uda.data.labels.classes import UNKNOWN
from uda.errors import UdaError
from uda.runs.job import Job
from uda.runs.outputs.thumbnails import is_file
from uda.storage.run_files import RunFiles


def open_answers(job: Job, result: Mapping[str, Any], parents: list[Answers]) -> Answers:
    """Once predictions.csv is written. A run that is made again keeps its plan and its answers."""
    run, contents = job.folder, contents_of(job.task.target)
    own: dict[str, Any] = {
        "classes": job.classes,
        "findings": {key: result[key] for key in ("verdict", "verdict_reasons")},
        "predictions": predictions_hash(run.read_predictions()[1]),
        "other": UNKNOWN if job.task.has_unknown else None,
        "are_files": is_file(job.task.target.samples[0]),
        "place": str(run.path.resolve()),
    }
    if "audit" in run.read_asked():
        plan, _, entries = stored_plan(run)
        Record(entries).write(run.answers)
        store_plan(run, plan._replace(**own), contents)
        return Answers(run)
    lineage = job.lineage
    record = Record.read(run.answers).plus(e for parent in parents for e in parent.record.entries)
    given = job.task.target_labelled.samples if job.task.target_labelled else ()
    record = record.plus(_entry(s) for s in given if record.answers.get(s.content.hex()) != s.label)
    record = record.plus(_asked_again(job, record, parents, contents))
    record.write(run.answers)
    source = job.task.source.samples if job.task.source else ()
    known = record.answers | {sample.content.hex(): sample.label for sample in (*source, *given)}
    learnt = labels_of(lineage.images.intersection(contents), known)
    rows, passed = draw(contents, lineage, record, [parent.as_earlier() for parent in parents])
    own["parent"] = parents[-1].run.path.name if parents else None
    store_plan(run, Plan(rows, learnt, passed, is_whole=lineage.is_whole, **own), contents)
    return Answers(run)


def _asked_again(
    job: Job, record: Record, parents: list[Answers], contents: list[str]
) -> list[Entry]:
    """An audit's `unknown` cannot judge a class that the model has gained since."""
    before = {UNKNOWN}.union(*(parent.plan.classes for parent in parents))
    predicted, given = job.folder.read_predictions()[1], job.lineage.answers
    ids = tuple(
        entry.id
        for image, name in zip(contents, predicted, strict=True)
        if name not in before and record.answers.get(image) == UNKNOWN and image not in given
        for entry in record.by_image[image]
        if entry.random
    )
    return [Entry(time=record.after_all(), withdraws=ids, via="a new class")] if ids else []


def _entry(given: Sample) -> Entry:
    """It is as old as its file, so that it overrules no later correction."""
    now, file = datetime.now(timezone.utc), given.row and given.row[0]
    time = min(changed_at(file), now) if file and file.exists() else now
    via = file.name if file else "dataset.target_labelled"
    return Entry(time=time, image=given.content.hex(), answer=given.label, via=via)


def predecessors(job: Job) -> list[Answers]:
    """The runs that the settings lead to, or else those nearby that hold one of its answers."""
    settings, given = job.settings, job.settings.dataset.target_labelled
    files = [own for own in (given if are_several(given) else [given]) if isinstance(own, str)]
    named = [RunFiles(Path(file).expanduser().absolute().parent) for file in files]
    named += map(RunFiles, filter(None, (settings.follows, settings.teacher)))
    started = settings.start_from and RunFiles.of_model(settings.start_from)
    runs = list({r.path: r for r in (*named, started) if r and r.result.exists()}.values())
    if job.task.target_labelled and not runs:
        ours = {(s.content.hex(), s.label) for s in job.task.target_labelled.samples}
        roots = {settings.runs_root, settings.runs_root.parent, job.folder.path.parent}
        roots |= {run.path for run in named}
        records = (
            file for root in sorted(roots) for file in root.glob(f"*/{job.folder.answers.name}")
        )
        runs = [RunFiles(f.parent) for f in records if ours & Record.read(f).answers.items()]
    found = []
    for run in runs:
        with suppress(UdaError, OSError):  # One that is damaged keeps its answers to itself.
            # Under another map of classes, its answers would name none of this model's.
            mapped = run.read_config()["dataset"].get("class_map")
            if (
                not settings.dataset.class_map
                or Path(mapped or "").name == settings.dataset.class_map.name
            ):
                found.append(Answers(run))
    return found
