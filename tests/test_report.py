import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from pages import page_data
from scipy.stats import ttest_rel
from support import adapt, command, read_csv

from uda import UdaError
from uda.reports.cells import gain
from uda.reports.files import figures_of
from uda.reports.latex import as_latex
from uda.reports.records import find_runs
from uda.reports.sweep_figures import sweep_figures
from uda.reports.table_formats import as_markdown
from uda.reports.tables import build_tables

TASKS = "A-W", "A-D", "D-A", "W-A", "D-W", "W-D"


@pytest.fixture
def write_run(domains):
    """Writes a real run's records again, with other values."""
    real = adapt(domains, "dann", run_dir="real", trainer__max_steps=1).folder
    identity, result = (
        json.loads((real / name).read_text()) for name in ("identity.json", "result.json")
    )

    def write(task, seed, accuracy, settings=None, **values):
        (folder := Path(f"runs/{len(list(Path().glob('runs/*')))}")).mkdir(parents=True)
        own = identity | {"seed": seed, "data.target": task} | (settings or {})
        (folder / "identity.json").write_text(json.dumps(own))
        scores = {"target_accuracy": accuracy, "oracle_target_accuracy": 0.99}
        named = {"dataset": "office31", "task": task, "seed": seed}
        (folder / "result.json").write_text(json.dumps(result | named | scores | values))
        return folder

    return write


def rows(number=0, **options):
    table = build_tables(find_runs(Path("runs"))[0], **options)[number]
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def test_means_deviations_and_published_rows_in_every_format(write_run):
    for task in TASKS:
        for seed, accuracy in enumerate([0.80, 0.82, 0.84]):
            write_run(task, seed, accuracy)
    (write_run("A-W", 3, 0.1) / "result.json").unlink()
    write_run("A-W", 0, 0.80)
    ours, *published = rows()
    assert [ours[key] for key in ("Seeds", "A-W", "Mean", "Oracle mean")] == [
        "3",
        "82.0 ± 2.0",
        "82.0 ± 2.0",
        "99.0 ± 0.0",
    ]
    rsda = next(row for row in published if row["Method"] == "DANN+S+R+E (RSDA)")
    assert [rsda[key] for key in ("Backbone", "Selection", "A-W", "Mean")] == [
        "ResNet-50",
        "oracle",
        "95.3",
        "90.2",
    ]
    shown = command("report", "runs", "output=out").out
    assert all(text in shown for text in ("82.0 ± 2.0", "unfinished: 18", "a repeat, counted once"))
    assert "| 82.0 ± 2.0 |" in Path("out/results.md").read_text()
    assert r"82.0 $\pm$ 2.0" in Path("out/results.tex").read_text()
    first = read_csv("out/results.csv")[0]
    assert [float(first[name]) for name in ("Seeds", "A-W", "A-W deviation")] == [3, 82, 2]


def test_the_csv_file_holds_numbers_that_are_not_rounded_for_show(write_run):
    write_run("A-W", 0, 0.81234)
    write_run("A-W", 1, 0.81234)
    write_run("A-D", 0, 0.5)
    command("report", "runs")
    first = read_csv("runs/results.csv")[0]
    assert (float(first["A-W"]), int(first["Seeds"])) == (81.234, 1)


def test_different_settings_or_data_never_share_a_cell_and_a_gap_blanks_the_mean(write_run):
    write_run("A-W", 0, 0.8)
    write_run("A-W", 1, 0.6, {"method.lr": 0.5})
    write_run("A-W", 2, 0.4, {"data.source": "zzz"})
    ours = {row["Method"]: row for row in rows() if row["Source"] == "ours"}
    assert {name: row["A-W"] for name, row in ours.items()} == {
        "DANN [method.lr=0.01]": "80.0",
        "DANN [method.lr=0.5]": "60.0",
    }
    assert ours["DANN [method.lr=0.01]"]["A-W (other data, 2)"] == "40.0"
    assert {row["Mean"] for row in ours.values()} == {""}


def test_two_methods_with_one_title_are_told_apart_by_method_alone(write_run):
    write_run("A-W", 0, 0.8)
    write_run("A-W", 0, 0.6, {"method": "rsda", "method.sphere": False}, method="rsda")
    assert [row["Method"] for row in rows()[:2]] == ["DANN [method=dann]", "DANN [method=rsda]"]


def test_visda_headlines_the_mean_over_classes(write_run):
    by_class = {"per_class_accuracy": {"car": 1.0, "knife": 0.0}, "target_mean_class_accuracy": 0.5}
    write_run("train-validation", 0, 0.9, dataset="visda", **by_class)
    ours, *published = rows()
    assert [ours[key] for key in ("car", "Mean", "Overall")] == ["100.0", "50.0", "90.0"]
    assert next((r["car"], r["Mean"]) for r in published if r["Method"] == "DRMEA") == (
        "75.5",
        "79.3",
    )


def test_unlabelled_runs_are_ranked_by_the_estimate_alone(write_run):
    write_run("x-y", 3, None, dataset="custom", cluster_ami=1.0)
    for seed, score in enumerate([0.2, 0.9, 0.5]):
        estimate = {"estimated_accuracy": score, "estimated_accuracy_range": [0.1, 0.95]}
        write_run("x-y", seed, None, dataset="custom", cluster_ami=1 - score, **estimate)
    assert [row["Seed"] for row in rows()] == ["1", "2", "0", "3"]
    assert not re.search("AMI|maximisation", command("report", "runs").out)


def write_a_sweep(write_run):
    """Two backbones, on which a different method is ahead."""
    for backbone, dann in (("first_net", 0.85), ("second & last", 0.7)):
        for task in TASKS:
            for method, accuracy in (("source_only", 0.8), ("dann", dann)):
                named = {"method": method, "title": method, "backbone": backbone}
                for seed in (0, 1):
                    settings = {"method": method, "backbone.name": backbone}
                    write_run(task, seed, accuracy, settings, **named)


def test_the_latex_has_the_gain_the_best_of_each_backbone_in_bold_and_a_caption(write_run):
    write_a_sweep(write_run)
    assert [row["Gain"] for row in rows()[:4]] == ["+5.0", "", "−10.0", ""]
    latex = as_latex(*build_tables(find_runs(Path("runs"))[0]))
    bold = [line.split()[0] for line in latex.splitlines() if line.count(r"\textbf") == 7]
    assert bold == ["dann", r"source\_only"] and latex.count(r"\textbf") == 14
    assert r"Backbone: first\_net; second \& last. Seeds: 2. Selection: the last step." in latex


@pytest.mark.parametrize(("tasks", "seeds"), [(6, 3), (2, 1), (1, 4)])
def test_the_interval_of_a_gain_is_the_paired_t_tests(tasks, seeds):
    ours, theirs = np.random.default_rng(tasks).random((2, tasks, seeds))
    shown, interval = gain(*([dict(enumerate(task)) for task in row] for row in (ours, theirs)))
    pairs = (100 * (row.mean(axis=1) if tasks > 1 else row[0]) for row in (ours, theirs))
    assert shown.numbers[""] == pytest.approx(100 * (ours - theirs).mean())
    assert tuple(interval.numbers.values()) == pytest.approx(
        ttest_rel(*pairs).confidence_interval()
    )


def test_a_gain_with_nothing_to_pair_has_no_interval():
    assert gain([{0: 0.6}], [{0: 0.5}]) == ("+10.0", "")
    assert gain([{0: 0.7, 1: 0.5}], [{2: 0.5, 3: 0.5}]) == ("+10.0", "")


def write_a_grid(write_run):
    """The score is highest at 0.002 on a-b and at 10 on b-a, and accuracy always at 1e-05."""
    for task, scores in (("a-b", (0.1, 0.9, 0.2, 0.3)), ("b-a", (0.1, 0.2, 0.3, 0.4))):
        grid = zip((1e-5, 0.002, 0.01, 10), (0.9, 0.8, 0.7, 0.6), scores, strict=True)
        for lr, accuracy, score in reversed(list(grid)):
            changed = {} if lr == 0.01 else {"method.lr": lr}
            for method, loss in (("dann", 0), ("source_only", accuracy / 10)):
                named = {"dataset": "domains", "method": method, "title": method}
                settings = changed | {"method": method}
                write_run(task, 0, accuracy - loss, settings, cluster_ami=score, **named)


def test_rows_sort_by_value_and_gain_on_source_only_at_the_same_value(write_run):
    write_a_grid(write_run)
    assert [(row["Method"], row["Gain"]) for row in rows() if row["Gain"]] == [
        ("dann [method.lr=1e-05]", "+9.0"),
        ("dann [method.lr=0.002]", "+8.0"),
        ("dann [method.lr=0.01]", "+7.0"),
        ("dann [method.lr=10]", "+6.0"),
    ]
    (panel,) = sweep_figures(find_runs(Path("runs"))[0])["settings"].axes
    expected = [[1e-5, 0.9], [0.002, 0.8], [0.01, 0.7], [10, 0.6]]
    assert panel.lines[0].get_xydata() == pytest.approx(np.array(expected))
    assert (panel.get_title(), panel.get_xscale()) == ("domains: method.lr", "log")


def test_choose_gives_each_method_one_row_beside_the_oracle(write_run):
    write_a_grid(write_run)
    dann, _ = rows(choose="cluster_ami")
    columns = "Method", "a-b", "b-a", "Mean", "Gain", "Oracle mean"
    assert [dann[name] for name in columns] == ["dann", "80.0", "60.0", "70.0", "+7.0", "90.0"]
    assert [
        (row["Chosen"], row["Oracle's choice"]) for row in rows(1, choose="cluster_ami")[:2]
    ] == [
        ("method.lr=0.002", "method.lr=1e-05"),
        ("method.lr=10", "method.lr=1e-05"),
    ]
    with pytest.raises(UdaError, match="target labels may not choose"):
        rows(choose="target_accuracy")
    write_run("a-b", 1, 0.5, deep_embedded_validation=None)
    with pytest.raises(UdaError, match="dataset.holdout=0.1"):
        rows(choose="deep_embedded_validation")


def test_choose_needs_no_target_labels(write_run):
    for lr, score in ((0.1, 0.3), (0.2, 0.5), (0.3, 0.5)):
        write_run("x-y", 0, None, {"method.lr": lr}, dataset="custom", cluster_ami=score)
    assert [row["Chosen"] for row in rows(choose="cluster_ami")] == ["method.lr=0.2"]


def test_curves_are_means_over_seeds(write_run):
    for seed, accuracies in enumerate([(0.2, 0.6), (0.4, 0.8)]):
        text = "step,loss,target_accuracy\n5,1,\n10,1,{}\n20,1,{}\n".format(*accuracies)
        (write_run("A-W", seed, accuracies[1]) / "metrics.csv").write_text(text)
    (figure,) = sweep_figures(find_runs(Path("runs"))[0]).values()
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(np.array([[10, 0.3], [20, 0.7]]))


def has_latex():
    if not (shutil.which("pdflatex") and shutil.which("kpsewhich")):
        return False
    found = subprocess.run(["kpsewhich", "booktabs.sty", "graphicx.sty"], capture_output=True)
    return len(found.stdout.splitlines()) == 2


@pytest.mark.skipif(not has_latex(), reason="no LaTeX with booktabs and graphicx")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_compiles(write_run, packages):
    write_a_sweep(write_run)
    write_run(r"[a]_#$%&~^\{<|", 0, 0.5, dataset="custom", title="[x]")
    write_run("unlabelled", 0, None, dataset="custom")
    command("report", "runs")
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    Path("paper.tex").write_text(start + r"\input{runs/results}\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], input=b"", capture_output=True)
    assert done.returncode == 0, done.stdout
    assert Path("runs/results.tex").read_text().count(r"\caption") == 3


def test_a_task_name_stays_text_in_tables(write_run):
    write_run("<b>a|b_&%", 0, 0.5, dataset="custom")
    (table,) = build_tables(find_runs(Path("runs"))[0])
    assert r"\<b\>a\|b\_\&%" in as_markdown(table)
    assert r"b\_\&\%" in as_latex(table)


def test_figures_of_a_run_and_of_a_sweep(domains):
    shared = {
        "accuracy_and_loss",
        "losses",
        "scores",
        "tsne",
        "class_balance",
        "confusion",
        "error_index",
    }
    assert set(figures_of(adapt(domains, "drmea").folder)) == shared
    figures = figures_of(adapt(domains, "rsda").folder)
    assert set(figures) == shared | {"mixture", "error_by_refresh", "adaptation"}
    assert len(figures["error_by_refresh"].axes[0].lines[0].get_ydata()) == 4
    for name, figure in figures.items():
        has_legend = figure.legends or any(panel.get_legend() for panel in figure.axes)
        assert has_legend or name == "confusion", f"{name} has no legend"
    command("report", "runs", "tsne=source-target")
    assert Path("runs/tsne.png").read_bytes().startswith(b"\x89PNG")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(own_domains):
    names = {"ant": "<script>alert(1)<", "bee": "=SUM(1,2) $\\x$ 猫"}
    for old, new in names.items():
        (own_domains / "source" / old).rename(own_domains / "source" / new)
    (flat := own_domains / "flat").mkdir()
    for file in list((own_domains / "target").rglob("*.png")):
        file.rename(flat / f'"><img src=x onerror=alert(1)>{file.name}')
    folder = adapt(own_domains, target=flat).folder
    assert command("report", folder).err == ""
    page = Page((folder / "report.html").read_text())
    assert all(name in page.text for name in names.values())
    assert [tag for tag, _ in page.tags].count("script") == 3, "its data, its checks and its code"
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert sources and all(re.match("data:image/png;base64,", source) for source in sources)
    data = page_data(folder)
    assert sum("<img src=x onerror" in path for path in data["paths"]) == 21
    assert len(data["pictures"]) == 21 + 9 and all(data["pictures"]), "and the source's examples"
    predicted = {row["prediction"] for row in read_csv(folder / "predictions.csv")}
    assert predicted == {names["ant"], "'" + names["bee"], "cat"}


def test_curves_have_a_band_over_seeds_and_a_method_keeps_its_colour(domains):
    def panel():
        return sweep_figures(find_runs(Path("runs"))[0])["curves"].axes[0]

    for seed in range(3):
        adapt(domains, "rsda", seed=seed, trainer__max_steps=1)
    ((line,), (band,)) = panel().lines, panel().collections
    accuracies = [run.result["target_accuracy"] for run in find_runs(Path("runs"))[0]]
    assert np.ptp(band.get_paths()[0].vertices[:, 1]) == pytest.approx(
        2 * np.std(accuracies, ddof=1)
    )
    adapt(domains, "source_only", trainer__max_steps=1)
    plain, again = (tuple(one.get_color()) for one in panel().lines)
    assert again == tuple(line.get_color()) != plain
