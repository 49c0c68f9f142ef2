"""A W&B workspace that compares methods across tasks.

python -m uda.reports.dashboard ENTITY PROJECT
"""

import argparse
from typing import Any

CURVES = {
    "Accuracy": ("target_accuracy", "target_mean_class_accuracy"),
    "Label-free scores": ("cluster_ami", "information_maximisation", "source_validation_accuracy"),
    "Adaptation": ("domain_accuracy", "reversal_weight", "pseudo_labels_kept"),
}
RESULTS = ("target_accuracy", "target_mean_class_accuracy", "estimated_accuracy")
SETTINGS = ("title", "method.lr", "method.weight_decay", "dataset.batch_size")
SCORES = ("cluster_ami", "target_accuracy")


def dashboard(entity: str, project: str) -> Any:
    """Runs grouped by task and by `variant`, so that each bar or line is a mean over seeds alone.

    A run's `variant` names its method, its backbone and a hash of all its other settings.
    """
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    bars = [panels.BarPlot(title=name, metrics=[f"result/{name}"]) for name in RESULTS]
    means = [
        panels.BarPlot(
            title=f"{name}, mean over tasks",
            metrics=[f"result/{name}"],
            groupby=panels.Config("variant"),
            groupby_aggfunc="mean",
        )
        for name in RESULTS
    ]
    axes = [*map(panels.Config, SETTINGS), *(panels.SummaryMetric(f"result/{n}") for n in SCORES)]
    settings = [
        panels.ParallelCoordinatesPlot(
            columns=list(map(panels.ParallelCoordinatesPlotColumn, axes))
        ),
        panels.RunComparer(diff_only=True),
    ]
    results = [*means, *bars, *settings]
    sections = [workspaces.Section(name="Results", panels=results, is_open=True)]
    for title, names in CURVES.items():
        lines = [panels.LinePlot(title=name, x="step", y=[name]) for name in names]
        sections.append(workspaces.Section(name=title, panels=lines, is_open=True))
    losses = panels.LinePlot(title="loss terms", x="step", metric_regex="loss/.*")
    sections.append(workspaces.Section(name="Loss terms", panels=[losses], is_open=True))
    grouping = [workspaces.Config("task"), workspaces.Config("variant")]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Methods across tasks",
        sections=sections,
        runset_settings=workspaces.RunsetSettings(groupby=grouping),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entity")
    parser.add_argument("project")
    print(dashboard(**vars(parser.parse_args())).save().url)


if __name__ == "__main__":
    main()
