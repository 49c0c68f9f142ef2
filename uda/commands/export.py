"""`uda export`."""

from pathlib import Path

from uda.commands.parsing.options import parse_options
from uda.errors import UdaError
from uda.inference.export import agreement, check_exportable, export, seconds_an_image
from uda.inference.load import load
from uda.reports.summary import accept_rule
from uda.runs.config.fields import Group, Names, Place
from uda.storage.overwriting import refuse_overwriting


class ExportOptions(Group):
    checkpoint: Place
    output: Place = Path("model.onnx")
    trust: Names = ()
    int8: bool = False
    accept: bool = False
    images: Place | None = None
    cache_dir: Place | None = None


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, ExportOptions)
    refuse_overwriting(options.output, options.checkpoint)
    check_exportable(options.output, options.int8)
    if options.images and options.output.suffix.lower() != ".onnx":
        raise UdaError("images= checks an ONNX file. Leave it out, or name an output in .onnx.")
    model = load(options.checkpoint, trust=options.trust)
    images = options.images and model.read(options.images, cache_dir=options.cache_dir)
    export(model, options.output, options.int8, options.accept)
    if model.rule:
        left_out = "The accept rule is left out, since no audit has measured an int8 file."
        print(left_out if options.int8 else f"It holds the audit's rule: {accept_rule(model.rule)}")
    if options.output.suffix.lower() == ".ckpt":
        print(f"Wrote {options.output}, which needs no other file.")
        return
    size = model.preprocessing.size
    print(f"Wrote {options.output}: [batch, 3, {size}, {size}] → [batch, {len(model.classes)}]")
    megabytes, seconds = options.output.stat().st_size / 1e6, seconds_an_image(options.output, size)
    print(f"It is {megabytes:,.1f} MB, and takes {1000 * seconds:,.1f} ms an image on this CPU.")
    if images:
        share = agreement(options.output, images)
        print(f"It agrees with the full model on {share:.1%} of {images.total:,} images.")
    elif options.int8:
        print("int8 may change some predictions. Add images=DIR to measure how many.")
