"""`uda predict`."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import torch

from uda.arguments import Count
from uda.commands.options import parse_options, refuse_overwriting
from uda.data import read_domain
from uda.errors import UdaError
from uda.evaluation.spreadsheets import write_csv
from uda.inference.prediction import load
from uda.runs.hardware import tune_process
from uda.runs.settings import Group, Place

log = logging.getLogger(__name__)


class Options(Group):
    checkpoint: Place
    images: Place
    output: Place = Path("predictions.csv")
    top_k: Count = 1
    skip_unreadable: bool = False
    root: Place | None = None
    domain: str | None = None
    split: str | None = None
    device: str = "auto"


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, Options)
    refuse_overwriting(options.output, options.checkpoint, options.images)
    tune_process()
    where = options.model_dump(include={"root", "domain", "split"})
    images = (
        options.images if os.path.isdir(options.images) else read_domain(options.images, **where)
    )
    model = load(options.checkpoint, device=_device(options.device))
    unreadable: list[str] = []
    written = 0

    def rows() -> Iterator[list[object]]:
        nonlocal written
        for result in model.predict(images, options.top_k, unreadable.append):
            written += 1
            yield [result.path, *(cell for pair in result.top for cell in pair)]

    suffixes = ["", *(f"_{rank}" for rank in range(2, min(options.top_k, len(model.classes)) + 1))]
    header = [name + suffix for suffix in suffixes for name in ("prediction", "confidence")]
    write_csv(options.output, ["path", *header], rows())
    print(f"Wrote {written:,} predictions to {options.output}")
    if unreadable:
        message = f"Left out {len(unreadable)} unreadable images:\n  " + "\n  ".join(unreadable)
        if not options.skip_unreadable:
            raise UdaError(f"{message}\nRepair or remove them, or add skip_unreadable=true.")
        log.warning(message)


def _device(name: str) -> str:
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    known = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in known:
        raise UdaError(f"device={name} is not one of {', '.join(known)}.")
    return name if name != "auto" else "cuda" if gpus else "cpu"
