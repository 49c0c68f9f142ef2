"""Run `experiment=quick` on the stress suite as a user would, beside two plain baselines.

Finished runs are skipped, so the same command again only prints the table.
"""

import argparse
import contextlib
import statistics
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from stress_cases import CASES, Case, write_domains
from tabulate import tabulate
from torch import Tensor

from uda.commands.main import main
from uda.data import Preprocessing, read_domain
from uda.data.cache import default_cache_dir
from uda.evaluation.embedding import FeatureCache
from uda.evaluation.records import RunFiles, read_json
from uda.networks import Backbone
from uda.runs.composing import compose


def centroid_self_training(source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
    """Centre and normalise each domain, then relabel ten times by both domains' class means."""
    source, target = (F.normalize(rows - rows.mean(dim=0)) for rows in (source, target))
    classes = int(labels.max()) + 1

    def unit_means(rows: Tensor, numbers: Tensor) -> Tensor:
        return F.normalize(F.one_hot(numbers, classes).T.float() @ rows)

    anchors = unit_means(source, labels)
    guesses = (target @ anchors.T).argmax(dim=1)
    for _ in range(10):
        guesses = (target @ F.normalize(anchors + unit_means(target, guesses)).T).argmax(dim=1)
    return guesses


def centroid_accuracy(case: Case, domains: Path, features: FeatureCache) -> float:
    source, target = read_domain(domains / case.source), read_domain(domains / case.target)
    classes = sorted(set(source.labels))
    labels, truth = (torch.tensor(list(map(classes.index, d.labels))) for d in (source, target))
    rows, others = features(source.samples).features, features(target.samples).features
    return float((centroid_self_training(rows, labels, others) == truth).double().mean())


def quick(case: Case, output: Path, backbone: str, seed: int) -> tuple[float, float]:
    """The accuracy of the run's source-only model, and its own."""
    run = RunFiles(output / "runs" / f"{backbone}_{case.name}_seed{seed}")
    settings = {
        "experiment": "quick",
        "dataset": "custom",
        "dataset.source": output / "domains" / case.source,
        "dataset.target": output / "domains" / case.target,
        "backbone": backbone,
        "seed": seed,
        "run_dir": run.path,
    }
    if not run.result.exists():
        with contextlib.redirect_stdout(sys.stderr):
            main(["train", *(f"{key}={value}" for key, value in settings.items())])
    result = read_json(run.result)
    return result["source_only"]["target_accuracy"], result["target_accuracy"]


def table(output: Path, backbone: str, seeds: list[int]) -> str:
    chosen = compose({"dataset": "custom", "backbone": backbone})["backbone"]
    network = Backbone.create(chosen["library"], chosen["name"], frozen=True)
    preprocessing = Preprocessing(mean=network.mean, std=network.std)
    features, rows = FeatureCache(network, preprocessing, default_cache_dir()), []
    for case in CASES:
        plain, adapted = zip(*(quick(case, output, backbone, seed) for seed in seeds), strict=True)
        centroids = centroid_accuracy(case, output / "domains", features)
        means = [100 * statistics.fmean(plain), 100 * centroids, 100 * statistics.fmean(adapted)]
        rows.append([case.name, "yes" * case.tuned_on, *means, means[2] - means[0]])
    parts = {
        "Mean of the six Office-31 tasks": rows[:6],
        "Mean of the cases not tuned on": [row for row in rows if not row[1]],
        "Mean of all": rows[:],
    }
    for name, part in parts.items():
        rows.append([name, "", *(statistics.fmean(r[c] for r in part) for c in range(2, 6))])
    header = "Case", "Tuned on", "Source only", "Centroids", "Quick", "Gain"
    return tabulate(rows, header, "github", floatfmt=("", "", ".1f", ".1f", ".1f", "+.1f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("office31", type=Path)
    parser.add_argument("digits", type=Path, help="as for digit_folders.py")
    parser.add_argument("output", type=Path, help="for the suite's folders and its runs")
    parser.add_argument("--backbone", default="dinov2_small")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    write_domains(options.office31, options.digits, options.output / "domains")
    print(table(options.output, options.backbone, options.seeds))
