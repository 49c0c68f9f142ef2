"""A finished run in a few plain lines, for the terminal and for the head of its page."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uda.errors import some
from uda.storage.run_files import RunFiles


def estimate_line(result: Mapping[str, Any]) -> str:
    if result["estimated_accuracy"] is None:
        return "cannot tell"
    low, high = result["estimated_accuracy_range"]
    return f"{result['estimated_accuracy']:.0%}, likely between {low:.0%} and {high:.0%}"


def next_step(result: Mapping[str, Any], review: str) -> str:
    again = f"run again with dataset.target_labelled={review} (and a new run_dir, if you set one)"
    return {
        "reliable": "use the predictions, and look over the least confident.",
        "check": f"label the first rows of review.csv, or the images in the report, and {again}",
        "unreliable": f"do not use these predictions. Label 30 rows of review.csv, and {again}",
    }[result["verdict"]]


def verdict_lines(result: Mapping[str, Any], folder: Path) -> list[str]:
    files, classes = RunFiles(folder), result["classes"]
    lines = [f"Classes: {some(classes, 10)}"] if classes else []
    lines.append(f"Estimated accuracy: {estimate_line(result)}")
    lines += [f"Verdict: {result['verdict']}", *(f"  {line}" for line in result["verdict_reasons"])]
    if suspects := result.get("suspects"):
        lines.append(
            f"Source labels that look wrong: {suspects:,}, first in {_short(files.suspects)}"
        )
    if files.review.exists():
        lines.append(f"Next: {next_step(result, shlex.quote(_short(files.review)))}")
    lines.append(f"Predictions: {_short(files.predictions)}")
    if files.report.exists():
        lines.append(f"Report: {_short(files.report)}")
    return lines


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
