"""A finished run in plain words, and the commands that carry on from it."""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from uda.answers.home import standing
from uda.errors import UdaError, some
from uda.storage.run_files import RunFiles


def accuracy_line(result: Mapping[str, Any], audit: Mapping[str, Any] | None) -> str:
    if audit:
        measured = f"measured on {audit['answers']:,} random images"
        mean = _by_class(audit["new_accuracy"], audit.get("new_mean_class_accuracy"))
        return f"{with_interval(audit, 'new_accuracy')} on new images like these, {measured}{mean}"
    if result["target_accuracy"] is None:
        return "not measured"
    mean = _by_class(result["target_accuracy"], result["target_mean_class_accuracy"])
    return f"{result['target_accuracy']:.0%} by the labels that came with the images{mean}"


def _by_class(accuracy: float, mean: float | None) -> str:
    is_other = mean is not None and f"{mean:.0%}" != f"{accuracy:.0%}"
    return f"; {mean:.0%} as a mean over classes" if is_other else ""


def with_interval(values: Mapping[str, Any], name: str) -> str:
    if values[name] is None:
        return "not known"
    low, high = values[f"{name}_interval"]
    return f"{values[name]:.0%} ({low:.0%} to {high:.0%})"


def accept_rule(rule: Mapping[str, Any]) -> str:
    wanted = f"right {100 * rule['precision']:g}% of the time"
    if rule["min_confidence"] is not None:
        return (
            f"predictions with a confidence of {rule['min_confidence']:.6f} or more are {wanted} "
            f"or better, and cover {rule['coverage']:.0%} of the images."
        )
    if rule["listed"] < rule["fewest_answers"]:
        return (
            f"none, and this run can get none. Showing predictions to be {wanted} takes at least "
            f"{rule['fewest_answers']:,} answers, and its audit has {rule['listed']:,} images."
        )
    if more := rule["more_answers"]:
        return f"none yet. With {more:,} more answers, it could show some to be {wanted}."
    return f"none. These answers show no set of predictions to be {wanted}."


def traded_lines(result: Mapping[str, Any]) -> list[str]:
    if not (traded := result.get("traded")):
        return []
    costs = (
        "{megabytes:,.1f} MB and {milliseconds:,.1f} ms".format(**traded[name])
        for name in ("student", "teacher")
    )
    lines = ["it takes {} an image, where its teacher takes {}".format(*costs)]
    if traded["images"]:
        share, count = traded["agreement"], traded["images"]
        lines.append(
            f"it agrees with its teacher on {share:.1%} of {count:,} images that it never saw"
        )
    return lines


def verdict_lines(result: Mapping[str, Any], folder: Path) -> list[str]:
    run, classes = RunFiles(shortened(folder)), result["classes"]
    audit = standing(run)[1]
    lines = [f"Classes: {some(classes, 10)}"] if classes else []
    lines.append(f"Accuracy: {accuracy_line(result, audit)}")
    blind = "" if audit or result["target_accuracy"] is None else " (it does not use those labels)"
    lines.append(f"Verdict: {result['verdict']}{blind}")
    lines += [f"  {line}" for line in result["verdict_reasons"]]
    if suspects := result.get("suspects"):
        lines.append(f"Source labels that look wrong: {suspects:,}, first in {run.suspects}")
    lines.append(f"Predictions: {run.predictions}")
    if run.report.exists():
        lines.append(f"Report: {run.report}")
    return lines + _next_steps(run)


def _next_steps(run: RunFiles) -> list[str]:
    place = str(run.path)
    if not _has_image_files(run):
        measure = shlex.join(["uda", "audit", place])
        return [
            f"Next, to measure it, fill in `label` from the top of {run.audit}:",
            f"  {measure}",
        ]
    lines = ["Next, to teach the model and measure its accuracy in your browser:"]
    lines.append(f"  {shlex.join(['uda', 'review', place])}")
    if run.review.exists() and (teach := teaching_command(run, place, str(run.review))):
        lines += [f"Or fill in `label` in the first rows of {run.review}, and then:", f"  {teach}"]
    return lines


def _has_image_files(run: RunFiles) -> bool:
    with suppress(UdaError):  # The user may have edited predictions.csv.
        first = run.read_predictions()[0][0]
        return run.read_result()["backbone"] != "features" and os.path.isfile(first)
    return False


def shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def can_gain_classes(result: Mapping[str, Any]) -> bool:
    """Unless its source has a class that would be taken for `unknown`."""
    return "unknown_share" in result or "unknown" not in map(str.casefold, result["classes"])


def why_not_repeatable(run: RunFiles) -> str | None:
    """Why no command can make this run again with more answers."""
    try:
        config = run.read_config()
    except UdaError as error:
        return str(error)
    dataset, backbone = config["dataset"], config["backbone"]
    if run.read_result()["backbone"] == "features":
        return "It was made from feature files, and answers are tied to image files."
    given = (dataset.get(name) for name in ("source", "target", "target_test"))
    places = [place for own in given for place in (own if isinstance(own, list) else [own])]
    is_module = backbone["library"] == "python" and not {".", ":"} & set(backbone["name"])
    if (
        any(str(place).startswith("<") for place in places)
        or config["method"].get("_target_", "").startswith("__main__.")
        or (is_module and not config.get("start_from"))
    ):
        return "It was made in Python, from objects that no command can name."
    return None


def teaching_command(run: RunFiles, place: str, answers: str) -> str | None:
    """The run's own settings, with a file that holds all its answers, old and new."""
    if why_not_repeatable(run):
        return None
    dataset = run.read_config()["dataset"]
    added = "" if "target_labelled" in dataset else "++"
    words = ["uda", "train", "--config-path", place, f"{added}dataset.target_labelled={answers}"]
    if any(((dataset.get("lists") or {}).get("target_labelled") or {}).values()):
        words.append("~dataset.lists.target_labelled")  # They describe another file.
    return shlex.join(words)


def commands_for_a_page(run: RunFiles) -> dict[str, Any]:
    """FILE stands for a download. People pass the page on, so no path is absolute."""
    folder, here = run.path.absolute(), Path.cwd()
    is_near = folder.anchor == here.anchor and os.path.commonpath([folder, here]) != here.anchor
    place = os.path.relpath(folder) if is_near else "."
    teach = teaching_command(run, place, "FILE")
    teach = teach and f"{teach} {shlex.quote(f'++follows={place}')}"
    if teach and not run.read_config().get("report"):
        teach += " ++report=true"
    return {
        "where": "the folder where the run was made" if is_near else "the run's own folder",
        "teach": teach,
        "measure": shlex.join(["uda", "audit", place, "answers=FILE"]),
        "serve": shlex.join(["uda", "review", place]),
    }
