"""A frozen backbone's features, computed once per image and kept on disk."""

import hashlib
import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uda.choices import Embedding
from uda.data.batches.inputs import Features, Pixels
from uda.data.cache import SHARD_ROWS, RowCache
from uda.data.domain import Domain, Sample
from uda.data.images.faults import with_decoding
from uda.data.images.formats import why_unreadable
from uda.data.images.pixel_ranges import Facts, facts_of
from uda.data.readers.feature_files import FeatureRow, stacked
from uda.data.threads import batches_ahead
from uda.errors import UdaError
from uda.features.forecast import Forecast
from uda.features.views import View
from uda.messages import log
from uda.networks.backbones.backbone import GivenFeatures
from uda.networks.backbones.engines import native_embeddings
from uda.networks.backbones.streams import MIN_WEIGHTS
from uda.networks.backbones.weights import first_line
from uda.networks.committee import side_by_side
from uda.networks.running import images_per_batch
from uda.storage.cache_space import CacheSpace

PROBES_PER_DOMAIN, MIN_COSINE = 2, 0.96


class Embedder:
    """The features of a committee's views. Each is kept apart, so that other runs can share it.

    A row is keyed by the image's content, the network's weights and embedding, and the view.
    """

    def __init__(
        self, views: Sequence[View], space: CacheSpace, device: torch.device | str = "cpu"
    ) -> None:
        self.views, self.space, self.device = list(views), space, torch.device(device)
        self._tables: dict[str, RowCache] = {}

    def __call__(self, samples: Sequence[Sample]) -> Features:
        """As the committee itself gives them, or from the rows of a feature file."""
        if isinstance(samples[0], FeatureRow):
            return Features(self.given.network(torch.from_numpy(stacked(samples))))
        return Features(side_by_side(self.by_view(samples)))

    def by_view(self, samples: Sequence[Sample]) -> list[Tensor]:
        """[n, width] for each view."""
        return [
            torch.from_numpy(table.rows(samples, partial(self._fill, number), "Embedding"))
            for number, table in enumerate(self.tables)
        ]

    def prepare(self, samples: Sequence[Sample], advice: str = "") -> None:
        """Cache them all under one bar, and say early how long that will take."""
        for number, table in enumerate(self.tables):
            missing = len({sample.digest for sample in samples if sample not in table})
            fill = Forecast(partial(self._fill, number), missing, advice)
            table.fill(samples, fill, "Embedding")

    def stream(
        self,
        samples: Iterator[Sample],
        on_unreadable: Callable[[str], None] | None = None,
        facts: RowCache | None = None,
    ) -> Iterator[tuple[list[str], Tensor]]:
        """Batches of paths, with their features [b, width], for images that nothing has checked.

        With the table of their `facts`, they are read from the cache and added to it.
        """
        size = images_per_batch(self.device)
        with self._keeping(facts) as keep:
            for batch in batches_ahead(partial(self._row_or_square, facts), samples, size):
                paths, rows, found = [], [], []
                for sample, given in batch:
                    if not isinstance(given, str):
                        paths.append(sample.path)
                        rows.append(given[0].to(self.device))
                        found.append((sample, given[1]))
                    elif on_unreadable:
                        on_unreadable(given)
                    else:
                        raise UdaError(f"Cannot read {given}.")
                if new := [at for at, row in enumerate(rows) if row.ndim > 1]:
                    squares = torch.stack([rows[at] for at in new])
                    parts = [view.features(squares) for view in self.views]
                    for at, row, *own in zip(new, side_by_side(parts), *parts, strict=True):
                        rows[at] = row
                        keep(*found[at], own)
                if rows:
                    yield paths, torch.stack(rows)

    def choose(self, wanted: Embedding | Literal["auto"], domains: Sequence[Domain]) -> Embedding:
        """Embed in `wanted`, if on a few of these images it stays close to float32."""
        networks = [view.network for view in self.views]
        if wanted == "auto":
            is_heavy = sum(network.weight_count for network in networks) >= MIN_WEIGHTS
            is_worth_it = is_heavy and networks[0].spec["pretrained"]
            wanted = native_embeddings(self.device)[0] if is_worth_it else "float32"
        if wanted != "float32" and (problem := self._trial(wanted, domains)):
            log.warning(f"The backbone cannot run in {wanted} ({problem}), so float32 is used.")
            wanted = "float32"
        self.embed_in(wanted)
        return wanted

    def embed_in(self, embedding: Embedding) -> None:
        for view in self.views:
            view.network.embed_in(embedding)

    @property
    def tables(self) -> list[RowCache]:
        """One for each view, in its network's present embedding."""
        tables = []
        for key, (network, *_) in zip(self._keys, self.views, strict=True):
            if (name := f"v2-{key}-{network.embedding}") not in self._tables:
                folder = self.space.folder / "features" / name
                self._tables[name] = RowCache(folder, (network.width,), np.float32, self.space)
            tables.append(self._tables[name])
        return tables

    @cached_property
    def given(self) -> GivenFeatures:
        """What takes the rows of a feature file."""
        return GivenFeatures.in_place_of([view.network for view in self.views])

    @cached_property
    def _keys(self) -> list[str]:
        """They take a hash of the weights, which images never seen before are spared."""
        texts = (
            f"{network.fingerprint()} {p.size} {p.resize} {p.mean} {p.std} {shrunk or ''}".strip()
            for network, p, shrunk in self.views
        )
        return [hashlib.sha256(text.encode()).hexdigest()[:24] for text in texts]

    def _fill(self, number: int, samples: list[Sample]) -> Iterator[np.ndarray]:
        """Later views of the same square are filled too, while the images are decoded anyway."""
        own, sizes = self.views[number], self.views[number].preprocessing
        with ExitStack() as stack:
            others = [
                (view, stack.enter_context(table.adding(samples)))
                for view, table in list(zip(self.views, self.tables, strict=True))[number + 1 :]
                if view.preprocessing.resize == sizes.resize
                and not any(sample in table for sample in samples)
                and table.has_room_for(samples)
            ]
            for squares in Pixels(samples, sizes).batches(images_per_batch(self.device)):
                rows = own.features(squares := squares.to(self.device)).cpu().numpy()
                for view, add in others:
                    add(view.features(squares).cpu().numpy())
                yield rows

    @contextmanager
    def _keeping(self, facts: RowCache | None) -> Iterator[Callable[..., None]]:
        """Takes a sample with its facts and each view's row, and writes a shard at a time."""
        pending: list[tuple[Any, ...]] = []

        def save() -> None:
            if pending and facts:
                samples, own, *views = zip(*pending, strict=True)
                checked = [
                    with_decoding(s, f, s.decoding) for s, f in zip(samples, own, strict=True)
                ]
                with suppress(UdaError):  # It only saves time, so a read-only cache will do.
                    for table, rows in zip(self.tables, views, strict=True):
                        table.write(checked, torch.stack(rows).cpu().numpy())
                    facts.write(samples, np.array(own))
            pending.clear()

        def keep(sample: Sample, own: Facts | None, rows: Sequence[Tensor]) -> None:
            pending.extend([(sample, own, *rows)] if own else [])
            if len(pending) >= SHARD_ROWS:
                save()

        try:
            yield keep
        finally:
            save()

    def _row_or_square(
        self, facts: RowCache | None, sample: Sample
    ) -> tuple[Tensor, Facts | None] | str:
        """Its features [width] if they are known or else its square [side, side, 3], or its fault.

        A square comes with the image's facts, if its features are to be kept.
        """
        if isinstance(sample, FeatureRow):
            if len(sample.features) != (width := self.given.columns):
                raise UdaError(
                    f"{sample.file} has {len(sample.features):,} features a row, and the model "
                    f"takes {width:,}. Embed the images with the model's backbone."
                )
            return self.given.network(torch.tensor(sample.features)), None
        try:
            own = None
            if facts and not sample.load:
                known = facts.read(sample)
                own = facts_of(sample, sample.decoding) if known is None else Facts(*known.tolist())
                checked = with_decoding(sample, own, sample.decoding)
                rows = [table.read(checked) for table in self.tables]
                if all(row is not None for row in rows):
                    return side_by_side([torch.from_numpy(row)[None] for row in rows])[0], None
            square = np.array(sample.square(self.views[0].preprocessing.resize))
            if own:
                sample.require_unchanged()
            return torch.from_numpy(square), own
        except Exception as error:  # Decoders raise many kinds of error on damaged files.
            return f"{sample.path}: {why_unreadable(sample.path, error)}"

    def _trial(self, embedding: Embedding, domains: Sequence[Domain]) -> str | None:
        """What is wrong with this embedding, if anything."""
        probes = [
            sample
            for domain in domains
            for sample in heapq.nsmallest(PROBES_PER_DOMAIN, domain.samples, lambda s: s.digest)
        ]
        self.embed_in("float32")
        exact = self.by_view(probes)
        self.embed_in(embedding)
        try:
            cosine = torch.cat(list(map(F.cosine_similarity, exact, self.by_view(probes)))).min()
        except UdaError:
            raise
        except Exception as error:  # Kernels fail in as many ways as networks can be written.
            return first_line(error)
        return None if cosine >= MIN_COSINE else f"its features stray, to a cosine of {cosine:.2f}"
