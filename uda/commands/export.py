"""`uda export`."""

from pathlib import Path

from uda.commands.options import parse_options, refuse_overwriting
from uda.inference.exporting import check_exportable, export
from uda.inference.prediction import load
from uda.runs.settings import Group, Place


class Options(Group):
    checkpoint: Place
    output: Place = Path("model.onnx")


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, Options)
    refuse_overwriting(options.output, options.checkpoint)
    check_exportable(options.output)
    model = load(options.checkpoint)
    export(model, options.output)
    size = model.preprocessing.size
    print(f"Wrote {options.output}: [batch, 3, {size}, {size}] → [batch, {len(model.classes)}]")
