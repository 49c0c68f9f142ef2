"""`uda audit`."""

from tabulate import tabulate

from uda.answers.audit import USED_UP
from uda.commands.parsing.options import parse_options, with_folder_as
from uda.reports.summary import accept_rule, accuracy_line, with_interval
from uda.review.auditing import audit
from uda.runs.config.fields import Group, Place
from uda.storage.run_files import RunFiles

MEASURES = "precision", "recall", "share"


class AuditOptions(Group):
    run: Place
    answers: Place | None = None
    precision: float | None = None


def run(arguments: list[str]) -> None:
    options = parse_options(with_folder_as("run", arguments), AuditOptions)
    found, files = audit(options.run, options.answers, options.precision), RunFiles(options.run)
    if not found["answers"] and not found["left"]:
        print(f"Nothing is measured. {USED_UP}")
        return
    if not found["answers"]:
        print(
            f"Nothing is measured yet. Fill in `label` from the top of {files.audit}, skipping no "
            "row, and run this command again. Sixty answers usually settle it. `uda review` asks "
            "for them in a browser."
        )
        return
    rows = [
        [name, *(with_interval(own, key) for key in MEASURES)]
        for name, own in found["classes"].items()
    ]
    print(tabulate(rows, ["Class", *map(str.title, MEASURES)], disable_numparse=True), end="\n\n")
    print(f"In this folder, taught images included: {with_interval(found, 'accuracy')}")
    print(f"Accuracy: {accuracy_line({}, found)}")
    print(
        f"Verdict: {found['verdict']}",
        *(f"  {line}" for line in found["verdict_reasons"]),
        sep="\n",
    )
    print(f"Accept: {accept_rule(found['accept'])}")
    print(f"The intervals hold in 95% of audits. Wrote {files.audit_result}")
