"""`uda audit`."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from uda.commands.parsing.options import parse_options, with_folder_as
from uda.runs.config.fields import Group, Place
from uda.runs.outputs.audit import audit
from uda.storage.run_files import RunFiles

MEASURES = "precision", "recall", "share"


class Options(Group):
    run: Place
    answers: Place | None = None
    precision: float = 0.95


def run(arguments: list[str]) -> None:
    options = parse_options(with_folder_as("run", arguments), Options)
    found, files = audit(options.run, options.answers, options.precision), RunFiles(options.run)
    if not found["answers"]:
        print(
            f"Nothing is measured yet. Fill in `label` from the top of {files.audit}, skipping no "
            "row, and run this command again. Sixty answers usually settle it."
        )
        return
    rows = [
        [name, *(_shown(own, key) for key in MEASURES)] for name, own in found["classes"].items()
    ]
    print(tabulate(rows, ["Class", *map(str.title, MEASURES)], disable_numparse=True), end="\n\n")
    print(f"Accuracy: {_shown(found, 'accuracy')}, from {found['answers']:,} answers")
    print(
        f"Verdict: {found['verdict']}",
        *(f"  {line}" for line in found["verdict_reasons"]),
        sep="\n",
    )
    print(_accept_rule(found["accept"]))
    print(f"The intervals hold in 95% of audits. Wrote {files.audit_result}")


def _shown(values: Mapping[str, Any], name: str) -> str:
    if values[name] is None:
        return "not known"
    low, high = values[f"{name}_interval"]
    return f"{values[name]:.0%} ({low:.0%} to {high:.0%})"


def _accept_rule(rule: Mapping[str, Any]) -> str:
    wanted = f"a precision of {rule['precision']:.1%}"
    if rule["min_confidence"] is not None:
        return (
            f"Accept: predictions with a confidence of {rule['min_confidence']:.6f} or more keep "
            f"{wanted}, and cover {rule['coverage']:.0%} of the images."
        )
    if rule["more_answers"]:
        return (
            f"Accept: a rule for {wanted} would take about {rule['more_answers']:,} more answers."
        )
    return f"Accept: these answers support no rule for {wanted}."
