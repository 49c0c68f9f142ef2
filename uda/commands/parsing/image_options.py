"""The settings that the commands share which run a saved model on images."""

from pathlib import Path
from typing import Any, Literal

from uda.commands.processes.tuning import tune_process
from uda.data.images.decoding import Bands, Range
from uda.data.readers.options import OPTIONS, ReadingOptions
from uda.errors import UdaError
from uda.inference.predictor import Predictor, open_model
from uda.runs.config.fields import Group, Names, Place
from uda.runs.devices import can_use


class ImageOptions(ReadingOptions, Group):
    """A model, and images to run it on."""

    checkpoint: Place
    images: Place
    trust: Names = ()
    skip_unreadable: bool = False
    pixel_range: Range | None = None
    bands: Bands | None = None
    cache_dir: Place | None = None
    device: str = "auto"
    embedding: Literal["auto", "float32"] = "auto"

    @property
    def reading(self) -> dict[str, Any]:
        return self.model_dump(include={*OPTIONS, "cache_dir"})

    def load_model(self, file: Path | None = None) -> Predictor:
        file, options = file or self.checkpoint, dict[str, Any]()
        if file.suffix.lower() != ".onnx":
            tune_process()
            forced = None if self.embedding == "auto" else self.embedding
            options = {"device": self.chosen_device, "embedding": forced}
        return open_model(file, self.trust, **options).decode_as(self.pixel_range, self.bands)

    @property
    def chosen_device(self) -> str:
        import torch

        gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
        known = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
        if self.device not in known:
            raise UdaError(f"device={self.device} is not one of {', '.join(known)}.")
        device = self.device if self.device != "auto" else "cuda" if gpus else "cpu"
        return device if device == "cpu" or can_use(device, self.device == "auto") else "cpu"
