"""`uda evaluate`."""

import json
from pathlib import Path

from tabulate import tabulate

from uda.commands.parsing.image_options import ImageOptions
from uda.commands.parsing.options import parse_options
from uda.data import Task, read_domain
from uda.data.summary import describe
from uda.inference.evaluate import evaluate
from uda.messages import log
from uda.runs.config.fields import Place
from uda.storage.atomic import write_atomically
from uda.storage.csv_files import write_csv
from uda.storage.overwriting import refuse_overwriting


class EvaluateOptions(ImageOptions):
    output: Place = Path("evaluation.json")
    class_map: Place | None = None
    against: Place | None = None


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, EvaluateOptions)
    inputs = options.images, options.root, options.class_map, options.against
    changed = options.output.with_name("changed.csv")
    for output in (options.output, changed) if options.against else (options.output,):
        refuse_overwriting(output, options.checkpoint, *inputs)
    domain = read_domain(options.images, role="evaluate", **options.reading)
    log.info(describe(Task(None, domain)).replace("Target", "Read", 1))
    model, old = options.load_model(), options.against and options.load_model(options.against)
    how = options.model_dump(include={"class_map", "skip_unreadable", "cache_dir"})
    scores = evaluate(model, domain, against=old, **how)
    if old:
        write_csv(changed, ("path", "label", "old", "new"), different := scores.pop("changed"))
    write_atomically(options.output, json.dumps(scores, indent=2) + "\n")
    rows = [[name, *figures.values()] for name, figures in scores["per_class"].items()]
    header = "Class", "Images", "Accuracy", "Precision", *["Difference"] * bool(old)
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
    if old:
        low, high = (100 * end for end in scores["difference_interval"])
        finding = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
        print(
            f"Against the old model: {100 * scores['difference']:+.1f} points (95% interval "
            f"{low:+.1f} to {high:+.1f}), so it is {finding}. {len(different):,} images changed, "
            f"which {changed} lists."
        )
    print(f"Wrote {options.output}")
