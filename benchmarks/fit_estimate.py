"""Fit the estimate's weights on the stress cases that are marked `tuned_on`, and print them.

Each case also counts cut down to a few of its classes, so that small problems are covered.
The predictions are the labeller's, which a trained head repeats almost exactly.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from stress_cases import CASES, FEW_CLASSES, Case
from suite import Suite
from torch import Tensor
from uda.evaluation.assessment import JUDGE
from uda.evaluation.estimate import estimate
from uda.evaluation.problems import by_member
from uda.evaluation.signs import looks_harmful, signs
from uda.runs.second_opinion import second_opinion

from uda.data import Preprocessing, read_domain
from uda.data.cache import default_cache_dir
from uda.features.cache import Embed, cached_features
from uda.functional.labelling import Labeller
from uda.functional.propagation import Problem, reduced
from uda.networks import bottleneck_head
from uda.runs.config.compose import compose, resolved
from uda.runs.config.groups import BackboneSettings, NetworkSettings
from uda.runs.training.assembly import build_backbone

CUT_DOWN_TO, CUT_DOWN_WEIGHT = (2, 2, 3, 4, 5), 0.05
COVERAGE = 0.85


def embedders(config: dict[str, Any]) -> tuple[list[Embed], list[int]]:
    size, crop, cache = (
        config["dataset"]["image_size"],
        config["dataset"]["crop"],
        default_cache_dir(),
    )
    backbone = build_backbone(BackboneSettings(**config["backbone"]), size, 0)
    sizes = Preprocessing.for_crop(size, crop, backbone.mean, backbone.std)
    embeds = [cached_features(backbone, sizes, cache, "cpu")]
    if len(backbone.members) == 1:
        chosen = NetworkSettings(**config["second_opinion"])
        embeds.append(second_opinion(chosen, None, cache, torch.device("cpu")).embed)
    return embeds, [member.width for member in backbone.members]


def problems(suite: Suite, case: Case, embeds: list[Embed]) -> Iterator[tuple[Problem, Tensor]]:
    domains = [read_domain(suite.folder(name)) for name in (case.source, case.target)]
    source, target = (torch.cat([e(d.samples).features for e in embeds], dim=1) for d in domains)
    names = sorted(set(domains[0].labels))
    labels, truth = (torch.tensor(list(map(names.index, d.labels))) for d in domains)
    yield Problem.plain(source, labels, target, len(names)), truth
    present = truth.unique()
    for count in CUT_DOWN_TO if case not in FEW_CLASSES else ():
        kept = present[torch.randperm(len(present))[:count]].sort().values
        ours, theirs = torch.isin(labels, kept), torch.isin(truth, kept)
        numbers = (torch.searchsorted(kept, own) for own in (labels[ours], truth[theirs]))
        yield Problem.plain(source[ours], next(numbers), target[theirs], len(kept)), next(numbers)


def source_only(problem: Problem, width: int) -> Tensor:
    """The classes [n] from a head like a run's, which the fit needs only for falling back."""
    head = bottleneck_head(width, problem.classes)
    optimiser = torch.optim.SGD(head.parameters(), 0.02, momentum=0.9, weight_decay=1e-3)
    for rows in torch.randint(len(problem.labels), (200, 64)):
        optimiser.zero_grad()
        F.cross_entropy(head(problem.source[rows, :width]).logits, problem.labels[rows]).backward()
        optimiser.step()
    return head.eval()(problem.target[:, :width]).logits.argmax(dim=1)


def observe(problem: Problem, truth: Tensor, widths: list[int], rounds: int) -> tuple[Tensor, ...]:
    """Signs [n, s], and whether each prediction is right [n]."""
    outside = problem.source.shape[1] - sum(widths)
    views = by_member(problem, widths + [outside] * bool(outside))
    opinions = JUDGE.opinions([reduced(view, JUDGE.components) for view in views], len(widths))
    predicted = Labeller(rounds).label(views[: len(widths)])
    plain = source_only(problem, sum(widths))
    predicted = plain if looks_harmful(opinions, predicted, plain) else predicted
    return signs(opinions, predicted), predicted == truth


def coverage(observed: list[tuple[Tensor, ...]], weights: Tensor, reach: float) -> float:
    none = torch.zeros(0)
    ranges = ((estimate(x @ weights, reach, none, none), y.double().mean()) for x, y in observed)
    return sum(bool(found.low <= truth <= found.high) for found, truth in ranges) / len(observed)


if __name__ == "__main__":
    suite = Suite.from_command_line(__doc__)
    config = resolved(compose({"experiment": suite.recipe}))
    (embeds, widths), observed, whole, shares = embedders(config), [], [], []
    torch.manual_seed(0)
    for case in (case for case in CASES if case.tuned_on):
        for number, (problem, truth) in enumerate(problems(suite, case, embeds)):
            observed.append(observe(problem, truth, widths, config["method"]["rounds"]))
            whole += [] if number else observed[-1:]
            shares.append(
                torch.full((len(truth),), (CUT_DOWN_WEIGHT if number else 1) / len(truth))
            )
    rows, outcomes = (torch.cat(part).double().numpy() for part in zip(*observed, strict=True))
    model = LogisticRegression(C=300, fit_intercept=False, solver="newton-cholesky")
    weights = torch.tensor(model.fit(rows, outcomes, torch.cat(shares).numpy()).coef_[0]).float()
    reach = next(
        step / 200 for step in range(200) if coverage(whole, weights, step / 200) >= COVERAGE
    )
    print(f"Fit({tuple(round(weight, 2) for weight in weights.tolist())}, {reach})")
