"""A run's page. report.html holds its pictures, and the page of `uda review` asks for them."""

import base64
import functools
import hashlib
import io
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader, Template

from uda.answers.audit import GOOD_ENOUGH
from uda.answers.earlier import with_content
from uda.answers.home import Answers, standing
from uda.data.images.previews import found_again, jpeg
from uda.data.labels.spellings import MARKS
from uda.reports import summary
from uda.storage.atomic import encode, write_atomically
from uda.storage.csv_files import legible
from uda.storage.run_files import RunFiles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCRIPTS = "elements", "stores", "picker", "viewer", "teach", "check", "browse", "main"
CAPTIONS = {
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


def picture(figure: "Figure", form: str = "png") -> bytes:
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A class name in a script that the font lacks is still whole in the page's text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        with rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default Type 3 fonts.
            figure.savefig(buffer, format=form)
    return buffer.getvalue()


class Content(NamedTuple):
    """`data` is for the page's script. It numbers the `images`, the predicted ones first."""

    data: dict[str, Any]
    images: list[dict[str, Any]]


def content_of(run: RunFiles, details: Mapping[str, Any], answers: Answers, whole: bool) -> Content:
    """With the `whole` target, or else only the images of which the run keeps a picture."""
    paths, names, confidence = answers.paths, answers.predicted, answers.confidence
    review, groups = details.get("review", ()), details.get("unknown_groups", ())
    lists = *(group["examples"] for group in groups), details.get("examples", ()), review
    held = {image["path"]: image for images in lists for image in images}
    rows = [row for row, path in enumerate(paths) if whole or path in held]
    decoding = details.get("decoding", {})
    images = [
        (held.get(paths[row]) or {"path": paths[row], "decoding": decoding})
        | {"content": answers.contents[row]}
        for row in rows
    ]
    numbers = {image["path"]: number for number, image in enumerate(images)}

    def added(image: dict[str, Any]) -> int:
        images.append(image)
        return len(images) - 1

    taught = {
        numbers[image["path"]] if image["path"] in numbers else added(with_content(image)): image[
            "label"
        ]
        for image in review
        if image["label"]
    }
    folder, examples = run.target_folder(), defaultdict(list)
    shown = [_in_target(folder, image["path"]) for image in images]
    for image in details.get("source_examples", ()):
        examples[image["label"]].append(added(image))
    suspects = [
        [added(one), one["label"], one["suggestion"]] for one in details.get("suspects", ())
    ]
    shown += [legible(os.path.basename(image["path"])) for image in images[len(shown) :]]
    classes, counts, result = details["classes"], Counter(names), run.read_result()
    places = {name: number for number, name in enumerate(classes)}
    audit = [numbers.get(paths[row]) for row in answers.listed]
    data = {
        "run": run.name,
        # Two folders may hold runs of one identity.
        "store": hashlib.sha256(encode(f"{run.name} {answers.plan.place}")).hexdigest()[:16],
        "served": whole,
        "marks": sorted(MARKS),
        "changes": _numbered(details.get("changes"), images[: len(rows)]),
        "paths": shown,
        "classes": classes,
        "counts": [counts[name] for name in classes],
        "predicted": [places[names[row]] for row in rows],
        "confidence": [round(confidence[row], 4) for row in rows],
        "questions": [
            numbers[i["path"]] for i in review if not i["label"] and i["path"] in numbers
        ],
        "taught": taught,
        "audit": audit[: audit.index(None)] if None in audit else audit,
        "examples": list(examples.items()),
        "suspects": suspects,
        "groups": [
            [group["size"], [numbers[i["path"]] for i in group["examples"] if i["path"] in numbers]]
            for group in groups
        ],
        "canTeach": details.get("are_files", not paths[0].endswith("]")),
        "skipMark": next(mark for mark in ("?", *sorted(MARKS)) if mark not in classes),
        "hasUnknown": "unknown_share" in result,
        "canGrow": summary.can_gain_classes(result),
    }
    return Content(data, images)


def _numbered(changes: dict[str, Any] | None, images: Sequence[Mapping[str, Any]]) -> Any:
    if not changes:
        return None
    numbers = {image["content"]: number for number, image in enumerate(images)}
    moves = ([*move, [numbers[i] for i in own if i in numbers]] for *move, own in changes["moves"])
    return changes | {"moves": list(moves)}


def answers_in_page(
    answers: Answers, images: Sequence[Mapping[str, Any]], taught: Mapping[int, str]
) -> dict[str, dict[int, str]]:
    """By number, the `answers` that the model has yet to learn, and the audit's `checks`.

    An empty one is a skip, or takes back an answer that it was `taught`.
    """
    record, learnt = answers.record, answers.plan.learnt
    listed = {answers.contents[row] for row in answers.listed} & record.drawn
    teaching, checks = {}, {}
    for number, image in enumerate(own.get("content", "") for own in images):
        if number in taught:
            if (newest := record.answers.get(image, "")) != taught[number]:
                teaching[number] = newest
        elif images[number].get("label"):
            continue  # One of the source's.
        elif image in record.to_teach and record.to_teach[image] != learnt.get(image):
            teaching[number] = record.to_teach[image]
        if image in listed:
            checks[number] = record.answers.get(image, "")
    return {"answers": teaching, "checks": checks}


def static_page(run: RunFiles, details: Mapping[str, Any], pngs: Mapping[str, bytes]) -> str:
    data, images = content_of(run, details, answers := Answers(run), whole=False)
    data["state"] = answers_in_page(answers, images, data["taught"]) | {"checks": {}, "size": 0}
    data |= {"pictures": list(map(_picture, images)), **summary.commands_for_a_page(run)}
    data["contents"] = [
        own.get("content", path) for own, path in zip(images, data["paths"], strict=True)
    ]
    return render_page(answers, details, data, pngs)


def render_page(
    answers: Answers, details: Mapping[str, Any], data: Mapping[str, Any], pngs: Mapping[str, bytes]
) -> str:
    assets = files("uda.reports").joinpath("assets")
    script = "\n".join(assets.joinpath(f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    predicted = details["predictions"].bincount(minlength=len(details["classes"]))
    shares = predicted.tolist(), details["source_counts"].tolist()
    page = _template("report.html").render(
        **_header(answers),
        shares=list(zip(details["classes"], *shares, strict=True)),
        figures=[(*CAPTIONS[name], _base64(image)) for name, image in pngs.items()],
        data=data,
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    return page.encode(errors="replace").decode()


def refresh_verdict(answers: Answers) -> None:
    """After an audit, replace the head of report.html. Making the whole page would need torch."""
    if (run := answers.run).report.is_file():
        new = _template("verdict.html").render(**_header(answers)).encode(errors="replace")
        page = re.sub(rb"(?s)<header .*?</header>", lambda _: new, run.report.read_bytes(), count=1)
        write_atomically(run.report, page)


def _header(answers: Answers) -> dict[str, Any]:
    """`checks` follow the audit's list, with None for an image that has not been asked about."""
    (result, audit), record = standing(answers.run), answers.record
    images = (answers.contents[row] for row in answers.listed)
    checks = [record.answers.get(image, "") if image in record.drawn else None for image in images]
    return {
        "result": result,
        "audit": audit,
        "checks": checks,
        "name": answers.run.path.resolve().name,
    }


@functools.cache
def _template(name: str) -> Template:
    environment = Environment(loader=PackageLoader("uda.reports", "assets"), autoescape=True)
    environment.filters["name"] = os.path.basename
    environment.globals |= {"summary": summary, "enough": f"{GOOD_ENOUGH:.0%}"}
    return environment.get_template(name)


def _picture(image: Mapping[str, Any]) -> str:
    if "jpeg" in image:
        return image["jpeg"]
    sample = found_again(image)
    return _base64(jpeg(sample, image.get("side", 288))) if sample else ""


def _in_target(folder: str, path: str) -> str:
    """People pass the page on, so it shows nothing of a path above the target's folder."""
    if folder and path.startswith(folder + os.sep):
        path = path[len(folder) + 1 :]
    elif os.path.isabs(path):
        path = os.path.relpath(path, folder or os.path.dirname(path))
    return legible(path.replace(os.sep, "/"))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
