"""A trained model on new images, from its checkpoint alone."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from uda.answers.home import standing
from uda.data import Domain, Preprocessing, read_domain
from uda.data.images.decoding import Decoding
from uda.data.images.faults import known_facts
from uda.features.embedder import Embedder
from uda.features.views import views_of
from uda.functional.statistics import Statistics
from uda.inference.embedding import embed
from uda.inference.likeness import UNLIKE, Strangeness
from uda.inference.predictor import Predictor, Scored, Scorer, samples_of
from uda.networks.backbones.backbone import Backbone
from uda.networks.backbones.engines import native_embeddings
from uda.networks.calibration import Calibration
from uda.networks.running import images_per_batch
from uda.networks.saved_model import SavedModel
from uda.storage.cache_space import CacheSpace, default_cache_dir
from uda.storage.run_files import RunFiles


class Model(nn.Module, Predictor):
    """Normalised images [b, 3, size, size] → class probabilities [b, K].

    `saved` is the rest of its checkpoint: the classes, and how images are read and prepared.
    """

    def __init__(self, backbone: Backbone, head: nn.Module, saved: SavedModel) -> None:
        super().__init__()
        self.backbone, self.head, self.saved, stored = backbone, head, saved, saved.stored
        self.classes: list[str] = stored["classes"]
        self.has_unknown: bool = stored.get("has_unknown", False)
        self.preprocessing = Preprocessing(**stored["preprocessing"])
        self.decoding, self.file = Decoding(**stored["decoding"]), saved.path
        self.calibration = Calibration(**stored["calibration"]) if "calibration" in stored else None
        self.statistics: dict[str, Statistics] = stored.get("statistics", {})
        self.strangeness = Strangeness.of(self.statistics, len(backbone.members))
        self.learnt_from: dict[str, Any] | None = stored.get("learnt_from")

    @property
    def rule(self) -> dict[str, Any] | None:
        """Its run's, or else the one that was exported with it."""
        if not (run := RunFiles.of_model(self.file)):
            return self.saved.stored.get("accept")
        is_other_step = self.file.resolve() == run.last != run.model_at(run.path)
        audit = run.audit_result.exists() and not is_other_step and standing(run)[1]
        return audit["accept"] if audit and audit["accept"]["min_confidence"] is not None else None

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.probabilities(self.backbone(images))

    def probabilities(self, features: torch.Tensor) -> torch.Tensor:
        logits = self.head(features).logits
        return self.calibration(features, logits) if self.calibration else logits.softmax(dim=1)

    def embed(
        self,
        images: Any,
        output: str | Path | None = None,
        *,
        cache_dir: str | Path | None = None,
        cache_limit_gb: float = math.inf,
        skip_unreadable: bool = False,
        **reading: Any,
    ) -> np.ndarray:
        """The backbone's features [n, width] in input order. `output` gets a feature file."""
        if isinstance(images, str | os.PathLike):
            domain = read_domain(images, cache_dir=cache_dir, **reading)
        else:
            domain = Domain("images", list(samples_of(images, reading)[0]()))
        how = self.decoding, self._range_is_set, skip_unreadable, Path(output) if output else None
        return embed(domain, self.embedder(cache_dir, cache_limit_gb), *how)

    def scorer(self, total: int, cache_dir: str | Path | None) -> Scorer:
        embedder = self.embedder(cache_dir)
        # A few images are embedded sooner than a large cache is opened.
        is_worth_it = self.backbone.frozen and total >= images_per_batch(embedder.device)
        facts = known_facts(self.decoding, embedder.space.folder) if is_worth_it else None

        @torch.no_grad()
        def score(samples: Any, on_unreadable: Any = None) -> Iterator[Scored]:
            for paths, features in embedder.stream(samples, on_unreadable, facts):
                known: Any = [None] * len(paths)
                if self.strangeness:
                    known = (self.strangeness(features) <= UNLIKE).tolist()
                yield Scored(paths, self.probabilities(features).cpu().numpy(), known)

        return score

    def embedder(self, cache_dir: str | Path | None, limit_gb: float = math.inf) -> Embedder:
        """On its device, in an embedding that the device has."""
        device = next(self.parameters()).device
        if self.backbone.embedding not in native_embeddings(device):
            self.backbone.embed_in("float32")
        space = CacheSpace(cache_dir or default_cache_dir(), limit_gb)
        return Embedder(views_of(self.backbone, self.preprocessing), space, device)
