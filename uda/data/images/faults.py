"""One pass over every image before it is used: its faults, and the range of its values."""

import hashlib
import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uda.data.cache import SHARD_ROWS, RowCache
from uda.data.domain import DIGEST_BYTES, Domain, Sample
from uda.data.images.decoding import Decoding, NeedsBands
from uda.data.images.formats import why_unreadable
from uda.data.images.pixel_ranges import Facts, difference, facts_of, fitted, notes_on
from uda.data.threads import map_in_threads
from uda.errors import UdaError, some
from uda.messages import log
from uda.progress import progress_bar

MISSING = "No such file or directory"
LINE = "\n  "
SHOWN_FAULTS, SHOWN_MISSING = 20, 5


class Fault(NamedTuple):
    sample: Sample
    reason: str


def known_facts(decoding: Decoding, cache_dir: Path) -> RowCache:
    apart = replace(decoding, integer_range=None, float_range=None, histograms=False)
    key = hashlib.sha256(repr(apart).encode())
    folder = cache_dir / "facts" / f"v3-{key.hexdigest()[:12]}"
    return RowCache(folder, (len(Facts._fields),), np.float64)


def inspect_images(
    domain: Domain, decoding: Decoding, cache_dir: Path | None
) -> list[Facts | Fault]:
    """With a `cache_dir`, a file is decoded for this once in its life."""
    known, found = known_facts(decoding, cache_dir) if cache_dir else None, list[Facts | Fault]()
    with progress_bar(f"Checking {domain.name}", len(domain)) as bar:
        for start in range(0, len(domain), SHARD_ROWS):
            samples = domain.samples[start : start + SHARD_ROWS]
            found += map_in_threads(partial(_inspect, decoding=decoding, known=known), samples)
            pairs = zip(samples, found[start:], strict=True)
            new = [(s, f) for s, f in pairs if isinstance(f, Facts) and not s.load]
            if known is not None and (new := [(s, f) for s, f in new if s not in known]):
                with suppress(UdaError):  # They only save time, so a read-only cache will do.
                    known.write([s for s, _ in new], np.array([facts for _, facts in new]))
            bar.update(len(samples))
    return found


def decoded_as(domain: Domain, facts: Sequence[Facts], decoding: Decoding, keep: bool) -> Domain:
    """Give the images of each source in `domain` one decoding. See `fitted` for `keep`."""
    samples, notes, chosen = list[Sample](), list(domain.notes), decoding
    for _, group in itertools.groupby(
        zip(domain.samples, facts, strict=True), lambda p: p[0].group
    ):
        own, own_facts = zip(*group, strict=True)
        chosen = fitted(decoding, own_facts, domain.name, keep)
        notes += notes_on(chosen, own_facts, domain.name)
        samples += map(partial(with_decoding, decoding=chosen), own, own_facts)
    return replace(domain, samples=samples, notes=tuple(notes), decoding=chosen, is_checked=True)


def for_new_images(decoding: Decoding, some: Sequence[Sample], keep: bool) -> Decoding:
    """A model's decoding, for images like `some`. Faulty ones are named when they are reached."""

    def inspect(sample: Sample) -> Facts | None:
        try:
            return facts_of(sample, decoding)
        except Exception:
            return None

    facts = [fact for fact in map_in_threads(inspect, some) if fact is not None]
    # One image alone would be brightened if it is merely dark.
    chosen = fitted(decoding, facts, "these images", keep, least=2)
    for note in notes_on(chosen, facts, "these"):
        log.info(f"Reading {note}")
    return chosen


def listing(faults: Sequence[Fault]) -> str:
    """A few of them, and a count of the rest."""
    missing = [fault for fault in faults if fault.reason == MISSING]
    damaged = [fault for fault in faults if fault.reason != MISSING]
    lines = []
    for kind, limit, rest in ((damaged, SHOWN_FAULTS, ""), (missing, SHOWN_MISSING, " missing")):
        for sample, reason in kind[:limit]:
            place = f" ({sample.place})" if sample.row else ""
            lines.append(f"  {sample.path}: {reason}{place}")
        if len(kind) > limit:
            lines.append(f"  and {len(kind) - limit:,} more{rest}")
    return "\n".join(lines)


def name_unreadable(faults: Sequence[str], is_allowed: bool) -> None:
    """For the commands that run a backbone on new images. Each fault starts with its path."""
    if not faults:
        return
    images = f"{len(faults):,} of the images, which cannot be read:\n  "
    images += some(faults, SHOWN_FAULTS, LINE)
    if not is_allowed:
        raise UdaError(f"Add skip_unreadable=true, or repair or remove {images}")
    log.warning(f"Left out {images}")


def _inspect(sample: Sample, decoding: Decoding, known: RowCache | None) -> Facts | Fault:
    try:
        if known is not None and not sample.load and (row := known.read(sample)) is not None:
            return Facts(*row.tolist())
        return facts_of(sample, decoding)
    except NeedsBands as error:
        raise UdaError(f"{sample.path}: {error}.") from error
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        return Fault(sample, why_unreadable(sample.path, error))


def with_decoding(sample: Sample, facts: Facts, decoding: Decoding) -> Sample:
    """Caches and identities go by the digest, so it takes in a reading that changes the image."""
    digest: Any = None
    if not sample.load:
        digest, changed = sample.digest, difference(decoding, facts)
        if changed:
            digest = hashlib.sha256(digest + changed.encode()).digest()[:DIGEST_BYTES]
    return replace(sample, decoding=decoding, _digest=digest, _content=digest and sample.content)
