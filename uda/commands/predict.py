"""`uda predict`."""

import logging
from collections.abc import Iterator
from pathlib import Path

from uda.arguments import Count
from uda.commands.options import ImageOptions, parse_options, refuse_overwriting
from uda.data.inspecting import SHOWN_FAULTS
from uda.errors import UdaError
from uda.evaluation.spreadsheets import write_csv
from uda.runs.hardware import tune_process
from uda.runs.settings import Place

log = logging.getLogger(__name__)


class Options(ImageOptions):
    output: Place = Path("predictions.csv")
    top_k: Count = 1


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, Options)
    refuse_overwriting(options.output, options.checkpoint, options.images)
    tune_process()
    model = options.load_model()
    unreadable: list[str] = []
    results = model.predict(options.images, options.top_k, unreadable.append, **options.reading)
    written = 0

    def rows() -> Iterator[list[object]]:
        nonlocal written
        for result in results:
            written += 1
            yield [result.path, *(cell for pair in result.top for cell in pair)]

    suffixes = ["", *(f"_{rank}" for rank in range(2, min(options.top_k, len(model.classes)) + 1))]
    header = [name + suffix for suffix in suffixes for name in ("prediction", "confidence")]
    write_csv(options.output, ["path", *header], rows())
    print(f"Wrote {written:,} predictions to {options.output}")
    if unreadable:
        shown, rest = unreadable[:SHOWN_FAULTS], len(unreadable) - SHOWN_FAULTS
        shown += [f"and {rest:,} more"] * (rest > 0)
        message = "\n  ".join([f"Left out {len(unreadable):,} unreadable images:", *shown])
        if not options.skip_unreadable:
            raise UdaError(f"{message}\nRepair or remove them, or add skip_unreadable=true.")
        log.warning(message)
