"""`uda predict`."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Literal

import torch.distributed as dist

from uda.arguments import Count
from uda.commands.parsing.image_options import ImageOptions
from uda.commands.parsing.options import parse_options
from uda.commands.processes.ranks import on_ranks
from uda.commands.processes.tuning import tune_process
from uda.data.images.faults import SHOWN_FAULTS
from uda.errors import UdaError
from uda.inference.partial_predictions import PartialPredictions, stamp
from uda.runs import devices
from uda.runs.config.compose import compose, resolved
from uda.runs.config.fields import Place
from uda.runs.config.groups import TrainerSettings
from uda.runs.devices import Placement, place
from uda.storage.csv_files import write_csv
from uda.storage.overwriting import refuse_overwriting
from uda.storage.run_files import RunFiles

log = logging.getLogger(__name__)


class Options(ImageOptions):
    output: Place = Path("predictions.csv")
    top_k: Count = 1
    trainer: Literal["ddp", "ddp_cpu"] | None = None


def run(arguments: list[str]) -> None:
    options = parse_options(arguments, Options)
    refuse_overwriting(options.output, options.checkpoint, options.images, options.root)
    tune_process()
    if not options.trainer:
        return _predict(options, 0, 1, lambda: None)
    config = resolved(compose({"trainer": options.trainer}))["trainer"]
    placement = place(TrainerSettings.model_validate(config))
    if placement.needs_processes:
        on_ranks({"predict": arguments}, placement.processes)
        return None
    options.device = str(placement.device)
    with _meeting(placement) as wait:
        return _predict(options, devices.rank(), placement.processes, wait)


def _predict(options: Options, rank: int, ranks: int, wait: Callable[[], object]) -> None:
    model = options.load_model()
    images, top_k = model.read(options.images, **options.reading), options.top_k
    stamps = map(stamp, (options.checkpoint, RunFiles(options.checkpoint).model))
    key = " ".join([*stamps, str(top_k), model.backbone.embedding])
    parts = PartialPredictions(images, options.output, key, ranks)
    if done := parts.predict(model, top_k, rank):
        log.info(f"{done:,} images were predicted earlier.")
    wait()
    if rank:
        return
    suffixes = ["", *(f"_{place}" for place in range(2, min(top_k, len(model.classes)) + 1))]
    header = [name + suffix for suffix in suffixes for name in ("prediction", "confidence")]
    unreadable: list[str] = []

    def rows() -> Iterator[list[object]]:
        yield from parts.rows(model, top_k, unreadable)
        if len(unreadable) == images.total:  # An earlier output is worth more than an empty one.
            parts.discard()
            raise UdaError(f"No image can be read, such as {unreadable[0]}.")

    write_csv(options.output, ["path", *header], rows())
    parts.discard()
    print(f"Wrote {images.total - len(unreadable):,} predictions to {options.output}")
    if unreadable:
        shown, rest = unreadable[:SHOWN_FAULTS], len(unreadable) - SHOWN_FAULTS
        if rest > 0:
            shown.append(f"and {rest:,} more")
        message = "\n  ".join([f"Left out {len(unreadable):,} unreadable images:", *shown])
        if not options.skip_unreadable:
            raise UdaError(f"{message}\nRepair or remove them, or add skip_unreadable=true.")
        log.warning(message)


@contextmanager
def _meeting(placement: Placement) -> Iterator[Callable[[], object]]:
    """Yields a wait for all ranks, which after a stop may have very unequal shares left."""
    if placement.processes == 1:
        yield lambda: None
        return
    from uda.runs.training.cluster import cluster_environment  # It imports Lightning.

    cluster = cluster_environment(placement)
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    rank, ranks = cluster.global_rank(), cluster.world_size()
    dist.init_process_group("gloo", timeout=timedelta(days=7), rank=rank, world_size=ranks)
    try:
        yield dist.barrier
    finally:
        dist.destroy_process_group()
