"""Choosing the values that stand for black and white, from all the images of a domain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from uda.data.domain import Sample
from uda.data.images.decoding import FULL, Decoding, Kind, Range, kind_of
from uda.data.images.formats import decoded
from uda.messages import log

DEPTHS = 8, 10, 12, 14, 16
KINDS: tuple[Kind | None, ...] = None, "integer", "float"
FLAT = 0.1  # An image that spans less of the range is all but one shade.


class Facts(NamedTuple):
    """What decoding an image once tells. `depth` is a place in `KINDS`."""

    depth: float = 0
    low: float = 0
    high: float = 0
    is_picked: float = False
    has_unread_bands: float = False
    is_turned_tiff: float = False
    is_mended: float = False
    is_negative: float = False

    @property
    def kind(self) -> Kind | None:
        return KINDS[int(self.depth)]


def facts_of(sample: Sample, decoding: Decoding) -> Facts:
    with decoded(sample.source, decoding, at_least=1) as (pixels, *flags):
        if not isinstance(pixels, np.ndarray) or not (kind := kind_of(pixels)):
            return Facts(0, 0, 0, *flags)
        values = pixels[..., :-1] if pixels.shape[2] in (2, 4) else pixels
        low, high = values.min(), values.max()
        if not _is_measured(np.array([low, high])).all():
            if not (values := values[_is_measured(values)]).size:
                raise ValueError("none of its values is a finite number")
            low, high = values.min(), values.max()
        return Facts(KINDS.index(kind), float(low), float(high), *flags)


def _is_measured(values: np.ndarray) -> np.ndarray:
    """Rasters mark a gap with NaN, with their type's extreme, or with −9999."""
    is_gap = np.isin(values, (-9999, -32768))
    return ~is_gap & (np.abs(values) < 1e30) if values.dtype.kind == "f" else ~is_gap


def natural_range(kind: Kind, low: float, high: float) -> Range:
    """0 to 1 for such floats, else the smallest usual depth that holds all, else the extremes."""
    if low >= 0 and kind == "float" and high <= 1:
        return FULL[kind]
    if low >= 0 and high < 2 ** DEPTHS[-1] and (kind == "integer" or high > 64):
        return 0, next(2**depth - 1 for depth in DEPTHS if high < 2**depth)
    return min(low, 0), high if high > low else max(high, 0)


def fitted(
    decoding: Decoding, facts: Sequence[Facts], name: str, keep: bool, least: int = 1
) -> Decoding:
    """`decoding`, with a range for each kind of deep image among `facts`.

    A range that it has stays, unless `keep` is off and most images exceed it, as those of another
    camera do. Fewer than `least` images choose nothing.
    """
    for kind in FULL:
        if not (own := [fact for fact in facts if fact.kind == kind]):
            continue
        lows, highs = np.array([(fact.low, fact.high) for fact in own]).T
        black, white = before = decoding.range_of(kind)
        is_other = not keep and np.mean((lows < black) | (highs > white)) > 0.5
        natural = natural_range(kind, float(lows.min()), float(highs.max()))
        if len(own) >= least and (is_other or not decoding.chosen(kind)):
            black, white = natural
            if decoding.chosen(kind):
                log.warning(f"Most of {name} exceeds {shown(before)}, so {shown(natural)} is used.")
        chosen: dict[str, Any] = {f"{kind}_range": (black, white)}
        decoding = replace(decoding, **chosen)
        clipped = int(np.sum((lows < black) | (highs > white)))
        if clipped or np.median(highs - lows) < FLAT * (white - black):
            problem = f"clips {clipped:,} of its images" if clipped else "leaves little contrast"
            log.warning(
                f"The values of {name} run from {shown((lows.min(), highs.max()))}, and the range "
                f"{shown((black, white))} {problem}. To change it, set "
                "dataset.pixel_range=[BLACK,WHITE] (pixel_range= with a saved model)."
            )
    return decoding


def notes_on(decoding: Decoding, facts: Sequence[Facts], name: str) -> list[str]:
    if unread := sum(bool(fact.has_unread_bands) for fact in facts):
        log.warning(
            f"{unread:,} images of {name} have further pages or bands, which are not read. Choose "
            "among them, counting from 0, with dataset.bands=[0,1,2] (bands= with a saved model)."
        )
    kinds = sorted({fact.kind for fact in facts if fact.kind})
    notes = [f"{kind} pixels: {shown(decoding.range_of(kind))} is black to white" for kind in kinds]
    if any(fact.is_picked for fact in facts):
        notes.append(f"bands {', '.join(map(str, decoding.bands or ()))}")
    return notes


def difference(decoding: Decoding, fact: Facts) -> str:
    """What sets this image's reading apart from the plain one, which its file's hash stands for."""
    is_scaled = fact.kind and decoding.range_of(fact.kind) != FULL[fact.kind]
    parts = (
        is_scaled and fact.kind and tuple(map(float, decoding.range_of(fact.kind))),
        fact.is_picked and decoding.bands,
        fact.is_turned_tiff and "upright",
        fact.is_mended and "mended",
        fact.is_negative and fact.kind and "inverted",
    )
    return " ".join(str(part) for part in parts if part)


def shown(values: Range) -> str:
    return f"{values[0]:g} to {values[1]:g}"
