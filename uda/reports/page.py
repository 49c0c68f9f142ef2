"""report.html: one run on one page, with no file or request outside itself."""

import base64
import io
import os
import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

CAPTIONS = {
    "accuracy_and_loss": (
        "Training",
        "The mean loss of each epoch, and accuracy where there are labels.",
    ),
    "class_balance": (
        "Predicted class balance",
        "A class that towers over its share of the source may be absorbing others.",
    ),
    "tsne": (
        "Features (t-SNE)",
        "After a good adaptation the domains mix, and the classes do not.",
    ),
    "scores": (
        "Label-free scores",
        "Higher information maximisation and cluster AMI are better. Domain accuracy near 0.5, "
        "once the reversal weight has risen, means that the domains look alike.",
    ),
    "losses": ("Loss terms", "Each term before its weight; the total is weighted."),
    "confusion": (
        "Confusion matrix",
        "Target labels score the model; they did not train or choose it.",
    ),
    "error_by_refresh": ("Target error by refresh", "Each refresh renews the pseudo-labels."),
    "mixture": (
        "Trust in pseudo-labels",
        "Images in the Gaussian's tail are left out of the robust loss.",
    ),
    "error_index": ("Error index", "How far a batch's subspace can be trusted, by its dimension."),
}


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A class name in a script that the font lacks is still whole in the page's text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def render_page(
    result: Mapping[str, Any], details: Mapping[str, Any], pngs: Mapping[str, bytes]
) -> str:
    examples: dict[int, dict[str, list[Any]]] = defaultdict(lambda: {"most": [], "least": []})
    for example in details["examples"]:
        named = example | {"name": os.path.basename(example["path"])}
        examples[example["class"]][example["end"]].append(named)
    counts = details["predictions"].bincount(minlength=len(details["classes"])).tolist()
    environment = Environment(loader=PackageLoader("uda.reports", "assets"), autoescape=True)
    page = environment.get_template("report.html").render(
        result=result,
        figures=[(*CAPTIONS[n], base64.b64encode(pngs[n]).decode()) for n in CAPTIONS if n in pngs],
        classes=[(name, counts[k], examples[k]) for k, name in enumerate(details["classes"])],
        measure="confidence",
    )
    return page.encode(errors="replace").decode()
