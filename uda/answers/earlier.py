"""The answers and the audit of a run that was stored before there was one record of them."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from uda.answers.lineage import Lineage, contents_of
from uda.answers.plan import Plan, labels_of, leading, predictions_hash, random_order
from uda.answers.record import Entry, changed_at, id_of
from uda.data.custom import read_domain
from uda.data.domain import DIGEST_BYTES, Sample
from uda.data.labels.classes import UNKNOWN
from uda.errors import UdaError
from uda.messages import quietly
from uda.storage.atomic import encode
from uda.storage.moving import relocated
from uda.storage.run_files import RunFiles, read_json

NO_CONTENT = "0" * DIGEST_BYTES


def is_real(image: str) -> bool:
    """An image that was gone when its run was upgraded goes by its path instead."""
    return not image.startswith(NO_CONTENT)


def with_content(image: dict[str, Any]) -> dict[str, Any]:
    """A page's record of an image. Before format 3, those had none."""
    return image if "content" in image else image | {"content": _content(image["path"])}


def lineage_of(model: Path, passing: Collection[Path] = ()) -> Lineage:
    """As far as the folder of its run, and the source that this names, still tell."""
    if not (run := _finished_run_of(model)) or model in passing:
        return Lineage(is_whole=False)
    return _lineage(run, _taught(run), [*passing, model])


def upgraded(run: RunFiles) -> tuple[Plan, list[str], list[Entry]]:
    """Its plan, the content of each predicted row, and the answers that no form of it holds."""
    paths, names, _ = run.read_predictions()
    asked, taught, name = run.read_asked(), _taught(run), run.name
    page = read_json(run.page_state) if run.page_state.exists() else {}
    known = page.get("contents", {}) | asked.get("images", {})
    contents = [known.get(path) or _content(path) for path in paths]
    lineage, stored = _lineage(run, taught, [run.model]), asked.get("audit", {})
    learnt = lineage.images.intersection(contents)
    order = random_order(contents, lineage)
    if stored:  # It drew among the untaught alone. Dealt in, the taught are skips at their rate.
        order, rng = list(stored["rows"]), np.random.default_rng(0)
        places = rng.choice(len(paths), len(stored["taught"]), replace=False)
        for place, row in zip(sorted(places), rng.permutation(list(stored["taught"])), strict=True):
            if place <= len(order):
                order.insert(place, int(row))
    result = run.read_result() if run.result.exists() else {}
    plan = Plan(
        rows=order if stored else leading(order, contents, set(contents)),
        learnt=labels_of(learnt, dict(taught.values())),
        passed=[],
        classes=result.get("classes") or sorted(set(names)),
        findings={key: result.get(key) for key in ("verdict", "verdict_reasons")},
        predictions=stored.get("predictions") or predictions_hash(names),
        other=UNKNOWN if "unknown_share" in result else None,
        are_files=result.get("backbone") != "features",
        is_whole=lineage.is_whole,
    )
    if (start := _places(run).get("start_from")) and not _finished_run_of(Path(start)):
        # Its audit may be of images that its ancestor was taught.
        plan = plan._replace(rows=[])

    def entry(file: Path, image: str, answer: str | None, random: bool = False) -> Entry:
        own: dict[str, Any] = {
            "image": image,
            "answer": answer or None,
            "random": random,
            "run": name,
        }
        return Entry(id=id_of(file.name, own), time=changed_at(file), via=file.name, **own)

    numbered = contents + [image for path, (image, _) in taught.items() if path not in paths]
    # Copying a folder scrambles its files' dates, and what the run was given came first.
    first = min(filter(Path.exists, (run.identity_file, run.page_state)), key=changed_at)
    entries = [entry(first, image, answer) for image, answer in taught.values()]
    entries += (
        entry(run.page_state, numbered[int(n)], a) for n, a in page.get("answers", {}).items()
    )
    entries += (entry(run.page_state, contents[row], None, True) for row in page.get("passed", ()))
    if run.audit_result.exists():
        precision, time = (
            read_json(run.audit_result)["accept"]["precision"],
            changed_at(run.audit_result),
        )
        entries.append(Entry(id=id_of(name, precision), time=time, precision=precision))
    return plan, contents, entries


def _lineage(
    run: RunFiles, taught: dict[str, tuple[str, str]], passing: Collection[Path]
) -> Lineage:
    config, source, is_whole = _places(run), [], True
    given, lists = config["dataset"].get("source"), config["dataset"].get("lists") or {}
    for place in filter(None, given if isinstance(given, list) else [given]):
        try:
            with quietly():
                source += contents_of(read_domain(place, "source", **lists.get("source", {})))
        except (UdaError, OSError):
            is_whole = False
    start = (
        lineage_of(Path(config["start_from"]), passing) if config.get("start_from") else Lineage()
    )
    lineage = start.after(source, (image for image, _ in taught.values()))
    return lineage._replace(is_whole=is_whole and start.is_whole)


def _places(run: RunFiles) -> dict[str, Any]:
    return relocated(run.read_config(), run)


def _finished_run_of(model: Path) -> RunFiles | None:
    run = RunFiles.of_model(model)
    return run if run and run.result.exists() else None


def _taught(run: RunFiles) -> dict[str, tuple[str, str]]:
    """The content and the answer by path. Only its page's images hold them all."""
    if "data.target_labelled" not in run.read_identity():
        return {}
    from uda.storage.checkpoints import read_checkpoint

    return {
        image["path"]: (with_content(image)["content"], image["label"])
        for image in read_checkpoint(run.diagnostics)["review"]
        if image["label"]
    }


def _content(path: str) -> str:
    if os.path.isfile(path):
        return Sample(path).content.hex()
    return NO_CONTENT + hashlib.sha256(encode(path)).hexdigest()[:DIGEST_BYTES]
