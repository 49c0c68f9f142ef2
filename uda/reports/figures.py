"""The papers' figures, as functions from plain values to a matplotlib `Figure`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor

from uda.functional import Mixture, covariance_spectrum, error_bound, error_index
from uda.functional.schedules import sample_rows
from uda.reports.drawing import BLUE, GREY, ORANGE, panels_in_grid, plain
from uda.storage.run_files import Curves

USUAL_BATCH = 32  # For a run that takes no steps.
TSNE_ROWS = 600
MAX_NAMED_CLASSES = 70
SCORES = (
    *("source_validation_accuracy", "information_maximisation", "cluster_ami"),
    *("domain_accuracy", "reversal_weight", "pseudo_labels_kept"),
)


def figure_makers(curves: Curves, details: Mapping[str, Any]) -> dict[str, Callable[[], Figure]]:
    """Every figure that a run's metrics.csv and diagnostics.pt allow, not yet drawn."""
    classes, predictions = details["classes"], details["predictions"]
    losses = [name for name in curves if name.startswith("loss/")]
    makers = {
        "accuracy_and_loss": partial(plot_accuracy_and_loss, curves),
        "losses": partial(plot_curves, curves, losses),
        "scores": partial(plot_curves, curves, [name for name in SCORES if name in curves]),
        "tsne": partial(plot_tsne, {"": details}),
        "class_balance": partial(
            plot_class_balance, predictions, details["source_counts"], classes
        ),
    }
    if not losses:  # The recipe takes no steps.
        makers = {"class_balance": makers["class_balance"]}
    if "confusion" in details:
        makers["confusion"] = partial(plot_confusion, details["confusion"], classes)
    if adaptation := [name for name in SCORES[3:] if name in curves]:
        makers["adaptation"] = partial(plot_curves, curves, adaptation)
    if "pseudo_labels_kept" in curves and "target_accuracy" in curves:
        makers["error_by_refresh"] = partial(plot_error_by_refresh, curves)
    if "mixture" in details:
        fit = details["distances"], predictions, Mixture(**details["mixture"])
        makers["mixture"] = partial(plot_mixture, *fit, classes, details["target_labels"])
    source, target = details["source_features"].float(), details["target_features"].float()
    if (size := min(details["batch_size"] or USUAL_BATCH, len(source), len(target))) > 2:
        makers["error_index"] = partial(plot_error_index, source[:size], target[:size])
    return dict(makers)


def plot_curves(curves: Curves, names: Sequence[str]) -> Figure:
    """One panel per logged value, by step (RSDA, Fig. 2b)."""
    figure, panels = panels_in_grid(len(names), 3, (3.3, 2.4))
    for panel, name in zip(panels, names, strict=True):
        steps, values = curves[name]
        marker, label = "." if len(steps) < 30 else None, name.replace("_", " ")
        panel.plot(steps, values, color=BLUE, lw=1.1, marker=marker, label=label)
        panel.set(xlabel="step", xlim=(0, curves["epoch"][0][-1]))
        panel.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def plot_accuracy_and_loss(curves: Curves) -> Figure:
    """Accuracy, where there are labels, and the mean loss of each epoch (DRMEA, Fig. 3 right)."""
    names = [name for name in ("target_accuracy", "source_validation_accuracy") if name in curves]
    figure, (*accuracy, loss) = panels_in_grid(1 + bool(names), 2, (4.9, 3))
    epoch_at = {step: int(epoch) + 1 for step, epoch in zip(*curves["epoch"], strict=True)}
    for name, colour in zip(names, (BLUE, ORANGE), strict=False):
        steps, values = curves[name]
        label = name.removesuffix("_accuracy").replace("_", " ")
        accuracy[0].plot([epoch_at[s] for s in steps], values, ".-", color=colour, label=label)
        accuracy[0].set(ylabel="accuracy")
        accuracy[0].yaxis.set_major_formatter(PercentFormatter(1))
        accuracy[0].legend(frameon=False)
    steps, values = curves["loss/total"]
    epochs, rows = np.unique([epoch_at[step] for step in steps], return_inverse=True)
    loss.plot(
        epochs, np.bincount(rows, values) / np.bincount(rows), ".-", color=BLUE, label="training"
    )
    loss.set(ylabel="total loss")
    loss.legend(frameon=False)
    for panel in (*accuracy, loss):
        panel.set(xlabel="epoch")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_error_by_refresh(curves: Curves) -> Figure:
    """Target error of the model that each refresh saw, and at the end (RSDA, Fig. 2a)."""
    figure, (panel,) = panels_in_grid(1, 1, (5.5, 3))
    steps, accuracies = curves["target_accuracy"]
    moments = [*curves["pseudo_labels_kept"][0], steps[-1]]
    latest = (np.searchsorted(steps, moments, side="right") - 1).clip(0)
    panel.plot(
        1 - np.array(accuracies)[latest], "o-", color=BLUE, label="the model at that refresh"
    )
    panel.legend(frameon=False)
    panel.set(xlabel="refreshes or stages completed", ylabel="target error")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_mixture(
    distances: Tensor,
    predictions: Tensor,
    mixture: Mixture,
    classes: Sequence[str],
    labels: Tensor | None = None,
) -> Figure:
    """The half-Gaussian over d in the six most predicted classes (RSDA, Fig. 3). Inputs are [n]."""
    counts = predictions.bincount(minlength=len(classes))
    shown = [k for k in counts.argsort(descending=True, stable=True)[:6].tolist() if counts[k]]
    labels = torch.full_like(predictions, -1) if labels is None else labels
    kinds = {
        "right label": (labels == predictions, {"marker": "*", "color": BLUE}),
        "wrong label": (
            (labels != predictions) & (labels >= 0),
            {"marker": "o", "color": ORANGE, "mfc": "none"},
        ),
        "target image": (labels < 0, {"marker": ".", "color": BLUE}),
    }
    figure, panels = panels_in_grid(len(shown), 3, (3.3, 2.6))
    legend = {}
    for panel, k in zip(panels, shown, strict=True):
        gaussian = torch.distributions.HalfNormal(mixture.variance[k].sqrt())
        grid = torch.linspace(0, 1.05 * float(distances[predictions == k].max()) + 1e-6, 200)
        (legend["Gaussian"],) = panel.plot(grid, gaussian.log_prob(grid).exp(), color=GREY, lw=1)
        for name, (mask, style) in kinds.items():
            if len(own := distances[mask & (predictions == k)]):
                (legend[name],) = panel.plot(own, gaussian.log_prob(own).exp(), ls="", **style)
        panel.set(title=plain(classes[k]), xlabel="distance to the centre", ylabel="density")
        panel.xaxis.set_major_locator(MaxNLocator(4))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    return figure


def plot_error_index(source: Tensor, target: Tensor) -> Figure:
    """e(d′), its bound and the eigenvalues of two batches [b, d] (DRMEA, Fig. 3 left)."""
    figure, (left, right) = panels_in_grid(2, 2, (4.9, 3.2))
    index = error_index(source, target)
    ranks = range(1, len(index) + 1)
    left.semilogy(ranks, error_bound(source, target), color=GREY, label="error bound, δ = 0.05")
    left.semilogy(ranks, index, ".-", color=BLUE, label="error index e(d′)")
    left.axhline(float(index[-1]), ls="--", color=ORANGE, label="e(b − 1)")
    for name, batch, colour in (("source", source, BLUE), ("target", target, ORANGE)):
        values = covariance_spectrum(batch)[: len(index)]
        # Past the batch's rank there is only rounding noise, which would squash the axis.
        right.semilogy(
            ranks, values.where(values > 1e-10, torch.nan), ".-", color=colour, label=name
        )
    right.set(ylabel="covariance eigenvalue")
    for panel in (left, right):
        panel.set(xlabel="subspace dimension d′")
        panel.legend(frameon=False)
    return figure


def plot_tsne(runs: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Features by domain and by class, a column per title → diagnostics.pt (DRMEA, Fig. 4)."""
    alone = len(runs) == 1
    figure, panels = panels_in_grid(
        2 * len(runs), 2 if alone else len(runs), (4.9, 4.4) if alone else (3.6, 3.6)
    )
    for column, (title, run) in enumerate(runs.items()):
        points, labels, split, predicted = _embedded(run)
        by_domain, by_class = panels[column], panels[column + len(runs)]
        colours = _class_colours(len(run["classes"]))[labels]
        # A domain is a shape, and a colour is always a class.
        for name, rows, shade, marker in (
            ("source", slice(split), "#bbbbbb", "^"),
            ("target", slice(split, None), "black", "x"),
        ):
            shape = {"s": 8, "marker": marker, "lw": 0.6 * (marker == "x")}
            by_domain.scatter(*points[rows].T, color=shade, label=name, **shape)
            by_class.scatter(*points[rows].T, color=colours[rows], **shape)
        prefix = f"{plain(title, 40)}\n" if title else ""
        by_domain.set(title=f"{prefix}by domain")
        by_class.set(title=f"{prefix}by {'predicted class' if predicted else 'class'}")
    for panel in panels:
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set(visible=True, color="#cccccc")
    if len(classes := run["classes"]) <= MAX_NAMED_CLASSES:
        for name, colour in zip(classes, _class_colours(len(classes)), strict=True):
            panels[0].scatter([], [], s=7, color=colour, lw=0, label=f" {plain(name, 16)}")
    handles, style = panels[0].get_legend_handles_labels(), {"fontsize": 8, "markerscale": 3}
    columns = 7 if alone else 2 * len(runs)
    figure.legend(*handles, loc="outside lower center", ncols=columns, frameon=False, **style)
    return figure


def plot_confusion(confusion: Tensor, classes: Sequence[str]) -> Figure:
    """Counts [K, K] of true by predicted class, drawn as shares of each true class."""
    side = min(max(4.5, 0.2 * len(classes) + 2), 13)
    figure, (panel,) = panels_in_grid(1, 1, (side + 1, side))
    shares = confusion / confusion.sum(dim=1, keepdim=True).clamp_min(1)
    image = panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.7, format=PercentFormatter(1), label="share of the true class")
    panel.set(xlabel="predicted class", ylabel="true class")
    _name_ticks(panel.xaxis, classes, upright=True)
    _name_ticks(panel.yaxis, classes)
    return figure


def plot_class_balance(
    predictions: Tensor, source_counts: Tensor, classes: Sequence[str]
) -> Figure:
    """Each class's share of the target predictions [n], beside its share of the source [K]."""
    figure, (panel,) = panels_in_grid(1, 1, (9.8, 3.8))
    positions = np.arange(len(classes))
    for shift, name, counts, colour in (
        (-0.2, "source labels", source_counts, BLUE),
        (0.2, "target predictions", predictions.bincount(minlength=len(classes)), ORANGE),
    ):
        panel.bar(positions + shift, (counts / counts.sum()).numpy(), 0.4, color=colour, label=name)
    panel.set(ylabel="share of images", xlim=(-1, len(classes)))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    _name_ticks(panel.xaxis, classes, upright=True)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _embedded(run: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, int, bool]:
    """Points [n, 2], their classes, the number of source rows, and whether any is predicted."""
    from sklearn.manifold import TSNE

    source = sample_rows(len(run["source_features"]), TSNE_ROWS)
    target = sample_rows(len(run["target_features"]), TSNE_ROWS)
    features = torch.cat([run["source_features"][source], run["target_features"][target]]).float()
    true, predicted = (
        run[name][run["target_rows"][target]] for name in ("target_labels", "predictions")
    )
    labels = torch.cat([run["source_labels"][source], true.where(true >= 0, predicted)])
    perplexity = min(30, (len(features) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
    return tsne.fit_transform(features.numpy()), labels.numpy(), len(source), bool((true < 0).any())


def _class_colours(count: int) -> np.ndarray:
    if count <= 10:
        return matplotlib.colormaps["tab10"](np.arange(count))
    # Golden-ratio steps keep neighbouring classes apart in hue.
    return matplotlib.colormaps["turbo"](np.arange(count) * 0.618 % 1)


def _name_ticks(axis: Any, classes: Sequence[str], upright: bool = False) -> None:
    if len(classes) <= MAX_NAMED_CLASSES:
        rotation = 90 if upright and max(map(len, classes)) > 2 else 0
        axis.set_ticks(
            range(len(classes)), list(map(plain, classes)), fontsize=8, rotation=rotation
        )
