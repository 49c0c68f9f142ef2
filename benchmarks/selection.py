"""How far each label-free score's choice falls below the oracle's, over labelled runs.

Runs need a hold-out, such as dataset.holdout=0.1, for source validation accuracy to be among them.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tabulate import tabulate

from uda.reports.records import find_runs
from uda.storage.run_files import RunFiles

LABEL_FREE_SCORES = ("cluster_ami", "information_maximisation", "source_validation_accuracy")

Candidate = dict[str, float]


def shortfall(candidates: list[Candidate], score: str) -> float:
    """In points. On a tie the later candidate wins, as in a run."""
    chosen = max(reversed(candidates), key=lambda candidate: candidate[score])
    return 100 * (max(c["target_accuracy"] for c in candidates) - chosen["target_accuracy"])


def summary(choices: Iterable[list[Candidate]], score: str) -> str:
    gaps = [shortfall(candidates, score) for candidates in choices]
    return f"{statistics.fmean(gaps):.2f} ({max(gaps):.1f})"


def epochs(folder: Path) -> list[Candidate]:
    curves = RunFiles(folder).curves()
    columns = {name: curves[name][1] for name in ("target_accuracy", *LABEL_FREE_SCORES)}
    columns["last"] = curves["target_accuracy"][0]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    by_method, rivals = defaultdict(list), defaultdict(list)
    for run in find_runs(parser.parse_args().runs)[0]:
        by_method[run.result["title"]].append(epochs(run.folder))
        rivals[run.data, run.result["backbone"], run.result["seed"]].append(run.result)
    by_method["any method"] = [run for runs in by_method.values() for run in runs]
    scores = "last", *LABEL_FREE_SCORES
    rows = [
        [f"the epoch, {title}", len(runs), *(summary(runs, score) for score in scores)]
        for title, runs in by_method.items()
    ]
    between = (summary(rivals.values(), score) for score in LABEL_FREE_SCORES)
    rows.append(["the method", len(rivals), "", *between])
    print("Points below the oracle: mean (worst)\n")
    print(tabulate(rows, ["Choosing", "Choices", *scores], "github", disable_numparse=True))
