"""A recipe with a few target labels, unknown classes, no source images, and two sources.

It shares its runs with stress.py. Finished runs are skipped.
"""

import random
from pathlib import Path
from statistics import fmean
from typing import Any

from stress import run_case
from stress_cases import OFFICE, REAL, Case
from stress_domains import images_in
from suite import Outcome, Suite, read_rows, show_with_mean, true_class

from uda.data.benchmarks.papers import SHARED

# With answers or unknown classes a run never falls back, so these change no prediction.
BARE = {"estimate": False, "compare_with_source_only": False}


def with_answers(suite: Suite, case: Case, name: str, paths: list[str], **more: Any) -> Outcome:
    name, rows = f"{case.name}_{name}", ((path, true_class(path)) for path in paths)
    more["dataset.target_labelled"] = str(suite.table(name, ["path", "label"], rows))
    return suite.run(name, suite.folder(case.source), suite.unlabelled(case.target), **more)


def few_labels(suite: Suite, case: Case) -> dict[str, Any]:
    """Accuracy is on the images that were not labelled."""
    first = last = run_case(suite, case)
    asked: list[str] = []
    for done in range(3):
        asked += [row["path"] for row in read_rows(last.files.review)[:10]]
        last = with_answers(suite, case, f"round{done + 1}", asked)
    paths = [row["path"] for row in first.rows]
    draws = [random.Random(seed).sample(paths, 30) for seed in range(5)]
    at_random = (
        with_answers(suite, case, f"random{seed}", drawn, **BARE).accuracy(drawn)
        for seed, drawn in enumerate(draws)
    )
    row = {"Case": case.name, "None": first.accuracy(asked), "30 at random": fmean(at_random)}
    row["3 × 10 asked"] = last.accuracy(asked)
    for name, outcome in {"Estimate before": first, "after": last}.items():
        low, high = outcome.result["estimated_accuracy_range"]
        row[name] = f"{outcome.result['estimated_accuracy']:.0%} ({low:.0%} to {high:.0%})"
    return row


def part(suite: Suite, name: str, paths: list[Path]) -> Path:
    return suite.table(name, ["path", "label"], ((path, true_class(path)) for path in paths))


def protocols(suite: Suite, case: Case) -> dict[str, Any]:
    """The splits of `dataset.protocol`, as lists, so that the unknown images can be thinned."""
    source, target = (images_in(suite.folder(name)) for name in (case.source, case.target))
    others = sorted(set(map(true_class, source)) - set(SHARED))

    def of(paths: list[Path], classes: Any) -> list[Path]:
        return [path for path in paths if true_class(path) in classes]

    def score(name: str, ours: list[Path], theirs: list[Path], key: str = "h_score") -> float:
        settings = {} if name == "partial" else BARE | {"dataset.unknown": True}
        name = f"{case.name}_{name}"
        lists = part(suite, f"{name}_source", ours), part(suite, f"{name}_target", theirs)
        return 100 * suite.run(name, *lists, **settings).result[key]

    ten, known, unknown = of(source, SHARED), of(target, SHARED), of(target, others[10:])
    model, unlabelled = run_case(suite, case).files.model, suite.unlabelled(case.target)
    row = {
        "Case": case.name,
        "Closed": run_case(suite, case).accuracy(),
        "No source": suite.run(f"{case.name}_no_source", model, unlabelled).accuracy(),
        "Nothing unknown": score("nothing_unknown", source, target, "target_accuracy"),
        "Partial": score("partial", source, known, "target_accuracy"),
        "Open-set H": score("open_set", ten, known + unknown),
        "Universal H": score("universal", ten + of(source, others[:10]), known + unknown),
    }
    for percent in () if case.tuned_on else (5, 20, 50):
        count = min(len(unknown), round(len(known) * percent / (100 - percent)))
        some = random.Random(0).sample(unknown, count)
        row[f"H at {percent}%"] = score(f"unknown{percent}", ten, known + some)
    return row


def two_sources(suite: Suite, target: str) -> dict[str, Any]:
    cases = [case for case in OFFICE if case.target == target]
    sources = [suite.folder(case.source) for case in cases]
    return {
        "Case": target,
        "The better source": max(run_case(suite, case).accuracy() for case in cases),
        "Both": suite.run(f"two_sources_{target}", sources, suite.unlabelled(target)).accuracy(),
    }


if __name__ == "__main__":
    suite = Suite.from_command_line(__doc__)
    show_with_mean([few_labels(suite, case) for case in REAL])
    show_with_mean([protocols(suite, case) for case in OFFICE])
    show_with_mean([two_sources(suite, name) for name in ("amazon", "dslr", "webcam")])
