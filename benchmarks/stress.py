"""A recipe on the stress suite: its accuracy, and how true its estimate and confidence are.

Finished runs are skipped, so the same command again only prints the tables.
"""

from statistics import fmean
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from stress_cases import CASES, OFFICE, REAL, Case
from suite import Outcome, Suite, is_right, show, show_with_mean

from uda.evaluation.metrics import calibration_error


def run_case(suite: Suite, case: Case, seed: int = 0) -> Outcome:
    """The target has no labels. A labelled copy is there only to score source only with."""
    source, target = suite.folder(case.source), suite.unlabelled(case.target)
    settings = {"seed": seed, "dataset.target_test": str(suite.folder(case.target))}
    return suite.run(
        f"{case.name}_seed{seed}", source, target, case in OFFICE and not seed, **settings
    )


def measure(case: Case, outcome: Outcome) -> dict[str, Any]:
    result, rows, accuracy = outcome.result, outcome.rows, outcome.accuracy()
    right = torch.tensor(list(map(is_right, rows)))
    confidence = torch.tensor([float(row["confidence"]) for row in rows])
    low, high = (100 * end for end in result["estimated_accuracy_range"])
    return {
        "Case": case.name,
        "Tuned on": "yes" * case.tuned_on,
        "Images": len(rows),
        "Source only": 100 * result["source_only"]["target_accuracy"],
        "Accuracy": accuracy,
        "Estimate": 100 * result["estimated_accuracy"],
        "Low": low,
        "High": high,
        "Verdict": result["verdict"],
        "Fell back": "yes" * result["fell_back"],
        "Calibration": 100 * calibration_error(confidence, right),
        "AUROC": 100 * roc_auc_score(right, confidence) if 60 <= accuracy <= 99 else None,
    }


def summarise(name: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    good = [row["Verdict"] for row in rows if row["Accuracy"] >= 90]
    harmed = (
        row["Case"]
        for row in rows
        if max(row["Accuracy"], row["Source only"]) > 60
        and row["Source only"] - row["Accuracy"] > max(2, 200 / row["Images"]) + 1e-6
    )
    return {
        "Cases": f"{name} ({len(rows)})",
        "Source only": fmean(row["Source only"] for row in rows),
        "Accuracy": fmean(row["Accuracy"] for row in rows),
        "Estimate's error": fmean(abs(row["Estimate"] - row["Accuracy"]) for row in rows),
        "In range": 100 * fmean(row["Low"] <= row["Accuracy"] <= row["High"] for row in rows),
        "Width": fmean(row["High"] - row["Low"] for row in rows),
        "Calibration": fmean(row["Calibration"] for row in rows),
        "AUROC": fmean(row["AUROC"] for row in rows if row["AUROC"] is not None),
        "Under 75, reliable": sum(r["Accuracy"] < 75 and r["Verdict"] == "reliable" for r in rows),
        "90 or more": f"{len(good)}: {good.count('reliable')} reliable, "
        f"{good.count('unreliable')} unreliable",
        "Harmed": ", ".join(harmed),
    }


def over_seeds(suite: Suite, case: Case, seeds: int) -> dict[str, Any]:
    results = [run_case(suite, case, seed).result for seed in range(seeds)]
    return {
        "Case": case.name,
        "Source only": 100 * fmean(r["source_only"]["target_accuracy"] for r in results),
        "Accuracy": 100 * fmean(result["target_accuracy"] for result in results),
    }


if __name__ == "__main__":
    suite = Suite.from_command_line(__doc__)
    show(rows := [measure(case, run_case(suite, case)) for case in CASES])
    parts = {
        "All": rows,
        "Not tuned on": [row for row in rows if not row["Tuned on"]],
        "Real": [row for case, row in zip(CASES, rows, strict=True) if case in REAL],
    }
    show([summarise(name, part) for name, part in parts.items()])
    seeds = 3 if suite.recipe == "best" else 1
    show_with_mean([over_seeds(suite, case, seeds) for case in OFFICE])
