"""An ONNX file that `uda export` wrote, run as its users will run it. It needs no torch."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from uda.data import Sample
from uda.data.images.decoding import Decoding
from uda.data.images.formats import why_unreadable
from uda.data.threads import batches_ahead
from uda.errors import UdaError
from uda.inference.predictor import Predictor, Scored, Scorer

DECODED_AHEAD = 16


class Exported(Predictor):
    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise UdaError(f"{file} is not a file. `uda export` writes one.")
        try:
            self._session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base.
            raise UdaError(f"{file} is damaged, or is no ONNX file. Export it again.") from error
        try:
            own = self._session.get_modelmeta().custom_metadata_map
            self._stored = {name: json.loads(text) for name, text in own.items()}
            self.classes, self.sizes = self._stored["classes"], self._stored["preprocessing"]
            ranges = self._stored.get("decoding", {}).items()
            decoding: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in ranges}
        except (KeyError, ValueError) as error:
            raise UdaError(
                f"{file} was not written by `uda export`, so its classes and its preprocessing "
                "are not known."
            ) from error
        self.file, self.decoding = file, Decoding(**decoding)
        self.has_unknown = self._stored.get("has_unknown", False)

    @property
    def rule(self) -> dict[str, Any] | None:
        return self._stored.get("accept")

    def scorer(self, total: int, cache_dir: str | Path | None) -> Scorer:
        return self._score

    def _score(
        self, samples: Iterator[Sample], on_unreadable: Callable[[str], None] | None = None
    ) -> Iterator[Scored]:
        """One image at a time, since those of a batch share an int8 file's scales."""
        for batch in batches_ahead(self._pixels, samples, DECODED_AHEAD):
            for sample, pixels in batch:
                if not isinstance(pixels, str):
                    probabilities, *accept = self._session.run(None, {"images": pixels})
                    yield Scored(
                        [sample.path], probabilities, [self._is_like(probabilities, accept)]
                    )
                elif on_unreadable:
                    on_unreadable(pixels)
                else:
                    raise UdaError(f"Cannot read {pixels}.")

    def _is_like(self, probabilities: np.ndarray, accept: list[np.ndarray]) -> Any:
        """Only a confident image that the file refuses is known to be unlike."""
        if not (accept and self.rule):
            return None
        return (
            bool(accept[0][0]) or round(float(probabilities.max()), 6) < self.rule["min_confidence"]
        )

    def _pixels(self, sample: Sample) -> np.ndarray | str:
        """[1, 3, size, size], or its fault."""
        resize, size, mean, std = (self.sizes[key] for key in ("resize", "size", "mean", "std"))
        try:
            square, start = np.asarray(sample.square(resize)), (resize - size) // 2
        except Exception as error:  # Decoders raise many kinds of error on damaged files.
            return f"{sample.path}: {why_unreadable(sample.path, error)}"
        pixels = (square[start : start + size, start : start + size] / 255 - mean) / std
        return pixels.transpose(2, 0, 1)[None].astype(np.float32)
