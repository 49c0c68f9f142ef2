"""`uda evaluate`."""

import json
from pathlib import Path

from tabulate import tabulate

from uda.commands.parsing.image_options import ImageOptions
from uda.commands.parsing.options import parse_options
from uda.commands.processes.tuning import tune_process
from uda.data import Task, read_domain
from uda.data.summary import describe
from uda.inference.evaluate import score
from uda.messages import log
from uda.runs.config.fields import Place
from uda.storage.atomic import write_atomically
from uda.storage.overwriting import refuse_overwriting


class EvaluateOptions(ImageOptions):
    output: Place = Path("evaluation.json")
    class_map: Place | None = None


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, EvaluateOptions)
    inputs = options.images, options.root, options.class_map
    refuse_overwriting(options.output, options.checkpoint, *inputs)
    tune_process()
    domain = read_domain(options.images, role="evaluate", **options.reading)
    log.info(describe(Task(None, domain)).replace("Target", "Read", 1))
    model = options.load_model()
    scores = score(model, domain, options.class_map, options.skip_unreadable, options.cache_dir)
    write_atomically(options.output, json.dumps(scores, indent=2) + "\n")
    rows = [[name, *figures.values()] for name, figures in scores["per_class"].items()]
    header = "Class", "Images", "Accuracy", "Precision"
    print(tabulate(rows, header, floatfmt=".1%", disable_numparse=[0]), end="\n\n")
    low, high = scores["accuracy_interval"]
    print(
        f"Accuracy: {scores['accuracy']:.1%} of {scores['images']:,} images "
        f"(95% interval {low:.1%} to {high:.1%}), {scores['mean_class_accuracy']:.1%} per class\n"
        f"Always naming the commonest class: {scores['majority_accuracy']:.1%}\n"
        f"Calibration error: {scores['calibration_error']:.3f}"
    )
    if scores.get("h_score") is not None:
        print(f"H-score: {scores['h_score']:.1%}")
    print(f"Wrote {options.output}")
