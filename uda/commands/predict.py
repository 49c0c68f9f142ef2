"""`uda predict`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Literal

from uda.arguments import Count
from uda.commands.parsing.image_options import ImageOptions
from uda.commands.parsing.options import parse_options
from uda.data.images.faults import name_unreadable
from uda.errors import UdaError
from uda.inference.partial_predictions import PartialPredictions, stamp
from uda.inference.sorting import APART, Sorter, check_sortable
from uda.inference.tally import Tally
from uda.messages import log
from uda.ranks import rank
from uda.runs.config.compose import compose, resolved
from uda.runs.config.fields import Place
from uda.runs.config.groups import TrainerSettings
from uda.runs.devices import Placement, place
from uda.storage.csv_files import write_csv
from uda.storage.overwriting import refuse_overwriting
from uda.storage.run_files import RunFiles


class PredictOptions(ImageOptions):
    output: Place = Path("predictions.csv")
    top_k: Count = 1
    sort_into: Place | None = None
    trainer: Literal["ddp", "ddp_cpu"] | None = None


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, PredictOptions)
    refuse_overwriting(options.output, options.checkpoint, options.images, options.root)
    if not options.trainer:
        return _predict(options, 0, 1, lambda: None)
    config = resolved(compose({"trainer": options.trainer}))["trainer"]
    placement = place(TrainerSettings.model_validate(config))
    if placement.needs_processes:
        from uda.commands.processes.ranks import on_ranks  # It imports Lightning.

        on_ranks({"predict": arguments}, placement.processes)
        return None
    options = parse_options([*arguments, f"device={placement.device}"], PredictOptions)
    with _meeting(placement) as wait:
        return _predict(options, rank(), placement.processes, wait)


def _predict(options: PredictOptions, own: int, ranks: int, wait: Callable[[], object]) -> None:
    model = options.load_model()
    images, top_k = model.read(options.images, **options.reading), options.top_k
    key = f"{stamp(model.file)} {options.embedding} {options.device}"
    if options.sort_into:
        check_sortable(options.sort_into, options.images, next(images.samples()))
    parts = PartialPredictions(model, images, top_k, options.output, key, ranks)
    if done := parts.predict(own):
        log.info(f"{done:,} images were predicted earlier.")
    wait()
    if own:
        return
    tally = Tally(parts, model.rule)
    if not tally.classes:  # An earlier output is worth more than an empty one.
        parts.discard()
        raise UdaError(f"No image can be read, such as {tally.unreadable[0]}.")
    suffixes = ["", *(f"_{place}" for place in range(2, min(top_k, len(model.classes)) + 1))]
    header = [name + suffix for suffix in suffixes for name in ("prediction", "confidence")]
    rows = (row for part in parts for row in part["rows"])
    if tally.rule:
        header.append("accept")
        rows = ([*row, str(is_in).lower()] for row, is_in in tally.judged(parts))
    write_csv(options.output, ["path", *header], rows)
    print(f"Wrote {tally.classes.total():,} predictions to {options.output}")
    print("\n".join(tally.summary()))
    if not (tally.rule or RunFiles.of_model(model.file)):
        print("This file has no accept rule. One that `uda export` writes of an audited run has.")
    if options.sort_into:
        sorter = Sorter(options.sort_into, model.classes)
        planned = [
            (Path(path), sorter.place_of(name, is_apart=bool(tally.rule) and not is_accepted))
            for (path, name, *_), is_accepted in tally.judged(parts)
        ]
        sorter.refuse_stale_copies(planned)
        for image, folder in planned:
            sorter.copy(image, folder)
        apart = f", and those that are not accepted under {APART}" if tally.rule else ""
        print(f"Copied the images into a folder for each class in {options.sort_into}{apart}")
    parts.discard()
    if tally.is_unlike:
        log.warning(tally.warning())
    name_unreadable(tally.unreadable, options.skip_unreadable)


@contextmanager
def _meeting(placement: Placement) -> Iterator[Callable[[], object]]:
    """Yields a wait for all ranks, which after a stop may have very unequal shares left."""
    if placement.processes == 1:
        yield lambda: None
        return
    import torch.distributed as dist

    from uda.runs.training.trainer import cluster_environment  # It imports Lightning.

    cluster = cluster_environment(placement)
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    dist.init_process_group(
        "gloo", timeout=timedelta(days=7), rank=rank(), world_size=placement.processes
    )
    try:
        yield dist.barrier
    finally:
        dist.destroy_process_group()
