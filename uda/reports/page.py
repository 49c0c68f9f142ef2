"""report.html: one run on one page, with no file or request outside itself."""

import base64
import hashlib
import io
import os
import warnings
from collections import defaultdict
from collections.abc import Container, Mapping
from functools import partial
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from uda.reports.summary import estimate_line, next_step

CAPTIONS = {
    "class_balance": (
        "Class shares",
        "A class that towers over its share of the source may be absorbing others.",
    ),
    "confusion": (
        "Confusion matrix",
        "Target labels score the model; they did not train or choose it.",
    ),
    "accuracy_and_loss": (
        "Training",
        "The mean loss of each epoch, and accuracy where there are labels.",
    ),
    "losses": ("Loss terms", "Each term before its weight; the total is weighted."),
    "adaptation": (
        "Adaptation",
        "Domain accuracy near 0.5, once the reversal weight has risen, means that the domains look "
        "alike. It does not mean that the classes match.",
    ),
    "error_by_refresh": ("Target error by refresh", "Each refresh renews the pseudo-labels."),
    "mixture": (
        "Trust in pseudo-labels",
        "Images in the Gaussian's tail are left out of the robust loss.",
    ),
    "error_index": ("Error index", "How far a batch's subspace can be trusted, by its dimension."),
    "tsne": (
        "Features (t-SNE)",
        "After a good adaptation the domains mix, and the classes do not.",
    ),
}
# These can be drawn for any run, but say something only of one that logged this value.
BELONGS_TO = {"error_index": "loss/align", "tsne": "anchors_refreshed"}


def figures_on_page(logged: Container[str]) -> list[str]:
    return [name for name in CAPTIONS if BELONGS_TO.get(name, "epoch") in logged]


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A class name in a script that the font lacks is still whole in the page's text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def render_page(
    result: Mapping[str, Any], details: Mapping[str, Any], pngs: Mapping[str, bytes], run: bytes
) -> str:
    """`run` tells this run's answers from others' in the browser's storage."""
    examples: dict[int, dict[str, list[Any]]] = defaultdict(lambda: {"most": [], "least": []})
    for example in details["examples"]:
        examples[example["class"]][example["end"]].append(example)
    counts = details["predictions"].bincount(minlength=len(details["classes"])).tolist()
    environment = Environment(loader=PackageLoader("uda.reports", "assets"), autoescape=True)
    environment.filters["name"] = os.path.basename
    environment.filters["in_target"] = partial(_in_target, details.get("target_folder", ""))
    script = files("uda.reports").joinpath("assets/review.js").read_text("utf-8")
    page = environment.get_template("report.html").render(
        result=result,
        estimate=estimate_line(result),
        next_step=next_step(result, "review.csv"),
        figures={name: (*CAPTIONS[name], _base64(image)) for name, image in pngs.items()},
        classes=[(name, counts[k], examples[k]) for k, name in enumerate(details["classes"])],
        review=details.get("review"),
        unknown_groups=details.get("unknown_groups"),
        run=hashlib.sha256(run).hexdigest()[:16],
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    return page.encode(errors="replace").decode()


def _in_target(folder: str, path: str) -> str:
    """People pass the page on, so it shows nothing of a path above the target's folder."""
    if not os.path.isabs(path):
        return path
    return PurePath(os.path.relpath(path, folder or os.path.dirname(path))).as_posix()


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
