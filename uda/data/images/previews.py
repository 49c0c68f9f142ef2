"""Copies of images for a browser, and the records from which a finished run finds them again."""

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from uda.data.domain import Sample
from uda.data.images.decoding import Decoding


def jpeg(sample: Sample, side: int | None = None) -> bytes:
    """At most `side` pixels a side. It is empty if the image can no longer be read."""
    buffer = io.BytesIO()
    try:
        image = sample.open(at_least=side)
        if side:
            image.thumbnail((side, side))
        image.save(buffer, "JPEG", quality=75 if side and side < 512 else 90)
    except Exception:  # A trained model is not to be lost for want of a picture.
        return b""
    return buffer.getvalue()


def record_of(sample: Sample) -> dict[str, Any]:
    decoding = asdict(sample.decoding)
    return {"path": sample.path, "content": sample.content.hex(), "decoding": decoding}


def found_again(record: Mapping[str, Any]) -> Sample | None:
    """None if the file is gone, or is no longer the `content` that the record may name."""
    sample = Sample(record["path"], decoding=Decoding(**record.get("decoding", {})))
    with suppress(OSError):
        if os.path.isfile(sample.path) and record.get("content") in (None, sample.content.hex()):
            return sample
    return None
