"""`uda embed`."""

from pathlib import Path

import numpy as np
import torch

from uda.commands.parsing.image_options import ImageOptions
from uda.commands.parsing.options import parse_options
from uda.commands.parsing.overrides import unquoted
from uda.commands.processes.tuning import tune_process
from uda.data import Preprocessing, read_domain
from uda.data.images.decoding import Decoding
from uda.errors import UdaError
from uda.features.precision import choose_embedding
from uda.features.views import views_of
from uda.inference.embedding import embed, readable
from uda.runs.backbones import build_backbone
from uda.runs.config.compose import compose, resolved
from uda.runs.config.fields import Place
from uda.runs.config.settle import settle
from uda.storage.overwriting import refuse_overwriting

# Settings of `uda train`, which mean the same here.
OF_A_RUN = "backbone=", "backbone.", "dataset.crop=", "dataset.image_size="


class Options(ImageOptions):
    checkpoint: Place | None = None  # type: ignore[assignment]
    output: Place = Path("features.npz")
    cache_dir: Place | None = None


def run(arguments: list[str]) -> None:
    pairs = (argument.partition("=") for argument in arguments if argument.startswith(OF_A_RUN))
    named = {key: unquoted(value) for key, _, value in pairs}
    options = parse_options([one for one in arguments if not one.startswith(OF_A_RUN)], Options)
    if bool(named) == bool(options.checkpoint):
        raise UdaError("Give either backbone=NAME, or checkpoint=FILE for a model's own backbone.")
    refuse_overwriting(options.output, options.checkpoint, options.images, options.root)
    tune_process()
    if options.checkpoint:
        features = options.load_model().embed(
            options.images,
            options.output,
            cache_dir=options.cache_dir,
            skip_unreadable=options.skip_unreadable,
            **options.reading,
        )
    else:
        features = _by_backbone(named, options)
    print(f"Wrote {len(features):,} rows of {features.shape[1]:,} features to {options.output}")


def _by_backbone(named: dict[str, str], options: Options) -> np.ndarray:
    own = {"dataset": "custom", "method": "source_only", "cache_dir": options.cache_dir}
    settings = settle(resolved(compose(own | named | {"dataset.source": options.images})))
    if not (settings.backbone.pretrained or settings.backbone.weights):
        raise UdaError(f"{settings.backbone.label} is untrained. Give checkpoint=FILE of its run.")
    images, levels = read_domain(options.images, **options.reading), options.pixel_range
    decoding = Decoding(levels, levels, options.bands, bands_of_any_image=bool(options.bands))
    images = readable(images, decoding, bool(levels), settings.cache, options.skip_unreadable)
    backbone, size, crop = build_backbone(settings), settings.shared_size, settings.dataset.crop
    views = views_of(backbone, Preprocessing.for_crop(size, crop, backbone.mean, backbone.std))
    where = settings.cache_space(), torch.device(options.chosen_device)
    choose_embedding(options.embedding, views, [images], *where)
    return embed(images, views, *where, options.output)
