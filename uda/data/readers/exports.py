"""The JSON and XML of hubs and labelling tools, each as a table's header and body."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from uda.data.labels.names import as_number
from uda.data.readers.table_columns import Body, read_label
from uda.data.readers.table_files import head_of
from uda.errors import UdaError

Table = tuple[list[str], Body]

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_XML = re.compile(r"\s*<(\?xml|!DOCTYPE|annotations)")
_FIFTYONE = re.compile(r'\s*\{\s*"(classes"\s*:.*"labels|labels)"\s*:\s*\{', re.DOTALL)
_COCO = re.compile(
    r'"images"\s*:\s*\[\s*\{[^][]*"file_name"|"annotations"\s*:\s*\[.*"category_id"', re.DOTALL
)
_SNIFFED_BYTES = 1_000_000


def exported_table(file: Path, lines: list[str]) -> Table | None:
    """None for other text. In one JSON or XML document, an image's place stands for its line."""
    text = "".join(lines)
    if _XML.match(text):
        return _cvat(file, text)
    if opening := _JSON.match(text):
        return _document(file, text) or _records(file, [text] if opening[1] else lines)
    return None


def is_export(file: Path) -> bool:
    """Whether it is COCO's, FiftyOne's or CVAT's. Others use the same names for other things."""
    if not (file.suffix == ".json" or file.name == "annotations.xml") or not file.is_file():
        return False
    head = head_of(file, _SNIFFED_BYTES).decode(errors="ignore").removeprefix("\ufeff")
    if file.suffix == ".xml":
        return bool(_XML.match(head)) and "<annotations" in head
    return bool(_COCO.search(head) or (file.name == "labels.json" and _FIFTYONE.match(head)))


def _records(file: Path, documents: list[str]) -> Table:
    """One object on each line, or one array of them."""
    records, line = [], 0
    try:
        for line, text in enumerate(documents, start=1):
            if text.strip():
                parsed = json.loads(text)
                is_array = len(documents) == 1 and isinstance(parsed, list)
                items = enumerate(parsed, start=1) if is_array else [(line, parsed)]
                records += [(place, _label_studio(item)) for place, item in items]
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        place = getattr(error, "lineno", line) if len(documents) == 1 else line
        raise UdaError(
            f"{file}, line {place}: not JSON Lines, with one object for each image, nor an array "
            f"of such objects, nor FiftyOne's labels.json ({getattr(error, 'msg', error)})."
        ) from error
    header = list(dict.fromkeys(name for _, record in records for name in record))
    return header, [(line, [as_cell(record.get(n)) for n in header]) for line, record in records]


def _label_studio(record: dict[str, Any]) -> dict[str, Any]:
    """Its full export nests the image under `data`, and choices under `annotations`."""
    if not isinstance(record.get("data"), dict):
        return record
    kept = (one for one in record.get("annotations", ()) if not one.get("was_cancelled"))
    values = (result.get("value", {}) for one in kept for result in one["result"])
    choices = {choice for value in values for choice in value.get("choices", ())}
    return record["data"] | {"choice": sorted(choices)}


def _document(file: Path, text: str) -> Table | None:
    """None unless it is one document, of COCO or FiftyOne."""
    document: Any = None
    if _COCO.search(head := text[:_SNIFFED_BYTES]) or _FIFTYONE.match(head):
        with suppress(ValueError, RecursionError):
            document = json.loads(text)
    if not isinstance(document, dict):
        return None
    if isinstance(document.get("images"), list):
        return _coco(file, document)
    return _fiftyone(file, document) if isinstance(document.get("labels"), dict) else None


def _coco(file: Path, document: dict[str, Any]) -> Table:
    """An image's class is the one category of its annotations."""
    try:
        names = {one["id"]: as_cell(one["name"]) for one in document.get("categories", ())}
        found: dict[Any, set[str]] = {image["id"]: set() for image in document["images"]}
        for one in document.get("annotations", ()) if names else ():
            found[one["image_id"]].add(names[one["category_id"]])
        return _table([(as_cell(one["file_name"]), found[one["id"]]) for one in document["images"]])
    except (KeyError, TypeError) as error:
        raise UdaError(f"{file} is COCO's form, but lacks {error}. Export it again.") from error


def _fiftyone(file: Path, document: dict[str, Any]) -> Table:
    """{"classes": [...], "labels": {id: target}}, where a target may be a place in `classes`."""
    classes = document["classes"] if isinstance(document.get("classes"), list) else []

    def name_of(target: Any) -> str:
        target = target.get("label") if isinstance(target, dict) else target
        cell = as_cell(target)
        is_name = isinstance(target, str) and target in classes
        place = as_number(read_label(cell))
        if not classes or place is None or is_name:
            return cell
        if not 0 <= place < len(classes):
            raise UdaError(f"{file} has the label {cell}, and only {len(classes)} classes.")
        return as_cell(classes[place])

    rows = [
        (_below(file, ["data"], id), map(name_of, given if isinstance(given, list) else [given]))
        for id, given in document["labels"].items()
    ]
    return _table(rows)


def _cvat(file: Path, text: str) -> Table:
    """CVAT for images: each <image name> holds a <tag label> for its class, or else shapes."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:  # The latter is for entities.
        raise UdaError(f"{file} is damaged or unsafe XML ({error}). Export it again.") from error
    if root.tag != "annotations" or root.find("image") is None:
        raise UdaError(f"{file} is XML, but not the annotations.xml of “CVAT for images”.")
    rows = [
        (
            _below(file, ["images", image.get("subset", "")], image.get("name", "")),
            (tag.get("label", "") for tag in image.findall("tag") or image),
        )
        for image in root.findall("image")
    ]
    return _table(rows)


def _below(file: Path, folders: list[str], name: str) -> str:
    """The name under as many of the tool's folders as lie beside its file."""
    while folders and not file.parent.joinpath(*folders).is_dir():
        folders = folders[:-1]
    return "/".join(filter(None, (*folders, name))) if name else ""


def _table(rows: list[Any]) -> Table:
    """From paths with their labels. Several make a list, which is refused as in any table."""
    body = []
    for place, (path, labels) in enumerate(rows, start=1):
        names = sorted(set(labels) - {""})
        cell = json.dumps(names, ensure_ascii=False) if len(names) > 1 else "".join(names)
        body.append((place, [path, cell.strip()]))
    return ["path", "label"], body


def as_cell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, default=str)
