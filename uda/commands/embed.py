"""`uda embed`."""

import math
from pathlib import Path

import numpy as np

from uda.arguments import NonNegative
from uda.commands.parsing.image_options import ImageOptions
from uda.commands.parsing.options import parse_options
from uda.commands.parsing.overrides import unquoted
from uda.commands.processes.tuning import tune_process
from uda.data import read_domain
from uda.data.images.decoding import Decoding
from uda.errors import UdaError
from uda.features.embedder import Embedder
from uda.features.views import views_of
from uda.inference.embedding import embed
from uda.inference.model import Model
from uda.runs.backbones import frozen_backbone, preprocessing_for
from uda.runs.config.compose import compose, resolved
from uda.runs.config.fields import Place
from uda.runs.config.settle import settle
from uda.storage.cache_space import CacheSpace
from uda.storage.overwriting import refuse_overwriting

# Settings of `uda train`, which mean the same here.
OF_A_RUN = "backbone=", "backbone.", "dataset.crop=", "dataset.image_size="


class EmbedOptions(ImageOptions):
    checkpoint: Place | None = None  # type: ignore[assignment]
    output: Place = Path("features.npz")
    cache_limit_gb: NonNegative = math.inf  # Unasked, it evicts nothing that a run has cached.


def run(arguments: list[str]) -> None:
    pairs = (argument.partition("=") for argument in arguments if argument.startswith(OF_A_RUN))
    named = {key: unquoted(value) for key, _, value in pairs}
    options = parse_options(
        [one for one in arguments if not one.startswith(OF_A_RUN)], EmbedOptions
    )
    if bool(named) == bool(options.checkpoint):
        raise UdaError("Give either backbone=NAME, or checkpoint=FILE for a model's own backbone.")
    refuse_overwriting(options.output, options.checkpoint, options.images, options.root)
    tune_process()
    if options.checkpoint:
        if not isinstance(model := options.load_model(), Model):
            raise UdaError(f"{options.checkpoint} gives no features. Give the run that it is from.")
        features = model.embed(
            options.images,
            options.output,
            cache_limit_gb=options.cache_limit_gb,
            skip_unreadable=options.skip_unreadable,
            **options.reading,
        )
    else:
        features = _by_backbone(named, options)
    print(f"Wrote {len(features):,} rows of {features.shape[1]:,} features to {options.output}")


def _by_backbone(named: dict[str, str], options: EmbedOptions) -> np.ndarray:
    own = {"dataset": "custom", "method": "source_only", "cache_dir": options.cache_dir}
    settings = settle(resolved(compose(own | named | {"dataset.source": options.images})))
    if not (settings.backbone.pretrained or settings.backbone.weights):
        raise UdaError(f"{settings.backbone.label} is untrained. Give checkpoint=FILE of its run.")
    images, levels = read_domain(options.images, **options.reading), options.pixel_range
    decoding = Decoding(levels, levels, options.bands, bands_of_any_image=bool(options.bands))
    backbone, space = frozen_backbone(settings), CacheSpace(settings.cache, options.cache_limit_gb)
    views = views_of(backbone, preprocessing_for(settings, backbone))
    how = decoding, bool(levels), options.skip_unreadable, options.output, options.embedding
    return embed(images, Embedder(views, space, options.chosen_device), *how)
