"""The settings of the dataset, the networks, the trainer and the logger."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import Field, model_validator

from uda.arguments import (
    Count,
    NonNegative,
    Probability,
    Whole,
)
from uda.choices import Crop, MemberCrop
from uda.data.domain import Task
from uda.data.images.decoding import Bands, Histograms, Range
from uda.data.labels.names import simplified
from uda.data.readers.options import OPTIONS, Reading, SharedOptions
from uda.data.readers.table_files import read_text
from uda.errors import UdaError, did_you_mean
from uda.runs.config.fields import Group, Place, no_such_setting

PRECISION_NAMES = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
MAX_BATCH = 16_384
DOMAINS = ("source", "target", "target_test", "target_labelled", "target_further")
# Arguments of Lightning's Trainer that leave the result as it is.
OBSERVING = (
    *("logger", "profiler", "detect_anomaly", "default_root_dir", "num_sanity_val_steps"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary"),
    *("enable_autolog_hparams", "suggest_integrations", "inference_mode", "benchmark"),
    "max_time",
)


class DatasetSettings(SharedOptions, Group, extra="allow"):
    """Extra keys are the loader's arguments."""

    loader: str = Field(alias="_target_")
    name: str
    batch_size: Annotated[Count, Field(le=MAX_BATCH)] | None
    steps_per_epoch: Count | None
    epoch_over: Literal["larger", "smaller"] | None
    crop: Crop
    flip: bool
    augment: dict[str, Any] | None = None
    image_size: Annotated[Count, Field(le=4096)]
    holdout: Probability
    target_test: Any
    target_labelled: Any = None
    target_further: Any = None
    classes: list[str] | Place | None = None  # Their names, or a file of one a line.
    prompt: str | None = None
    class_map: Place | None = None
    unknown: bool | None = None
    sample: Count | None = None
    balance: bool = False
    skip_unreadable: bool
    bands: Bands | None = None
    pixel_range: Range | None = None
    histograms: Histograms | None = None
    num_workers: Annotated[Whole, Field(le=256)]
    default_task: str | None = None
    tasks: Any = None
    freezes_backbone: bool = False

    @property
    def protocol_name(self) -> str | None:
        protocol = (self.model_extra or {}).get("protocol")
        return None if protocol == "closed" else protocol

    @property
    def has_source(self) -> bool:
        return (self.model_extra or {}).get("source", ...) is not None

    def augmentation(self) -> Callable[[Any], Any] | None:
        try:
            transform = instantiate(self.augment or None, _convert_="all")
        except InstantiationException as error:
            raise UdaError(f"Cannot build dataset.augment: {error.__cause__ or error}") from error
        if self.augment and not callable(transform):
            raise UdaError(
                "dataset.augment needs a _target_, such as torchvision.transforms.v2.RandAugment."
            )
        return transform

    def class_names(self) -> list[str]:
        if isinstance(names := self.classes or [], Path):
            if not names.is_file():
                raise UdaError(f"dataset.classes: {names} is not a file. Give one, or write [a,b].")
            lines = read_text(names, Reading(encoding=self.encoding)).lines
            names = [line.strip() for line in lines if line.strip()]
        if self.classes is not None and len(set(map(simplified, names))) < max(len(names), 2):
            raise UdaError("dataset.classes needs two names or more, and none of them twice.")
        return names

    def check_lists(self) -> None:
        if self.loader == "uda.data.custom.custom":
            for name, options in ((self.model_extra or {}).get("lists") or {}).items():
                if name not in DOMAINS or not isinstance(options, dict):
                    raise no_such_setting("dataset.lists", name, DOMAINS)
                for option in options.keys() - set(OPTIONS):
                    raise no_such_setting(f"dataset.lists.{name}", option, OPTIONS)

    def load(self, task: str | None) -> Task:
        try:
            loader: Callable[..., Task] = pkgutil.resolve_name(self.loader)
        except (ImportError, AttributeError, ValueError) as error:
            raise UdaError(f"Cannot import dataset._target_={self.loader} ({error}).") from error
        arguments, accepted = dict(self.model_extra or {}), inspect.signature(loader).parameters
        if unknown := sorted(arguments.keys() - accepted.keys()):
            raise UdaError(f"dataset.{unknown[0]} is not a setting of dataset={self.name}.")
        if "task" in accepted:
            arguments["task"] = task
        loaded = loader(**arguments)
        only = self.default_task or loaded.name or name_of(loaded)
        if "task" not in accepted and task not in (None, only):
            raise UdaError(f"task={task}: dataset={self.name} has only {only}. Leave task out.")
        return loaded


def name_of(task: Task) -> str:
    return f"{task.source.name if task.source else 'model'}-{task.target.name}"


class NetworkSettings(Group):
    """A member of the committee. It sees the whole of what the run shows, or the centre of that."""

    library: Literal["torchvision", "timm", "huggingface", "python"]
    name: str
    weights: Place | None = None
    image_size: Count | None = None
    crop: MemberCrop = "whole"
    saved: bool = True  # In the model, or else only consulted.


class BackboneSettings(NetworkSettings):
    label: str
    pretrained: bool
    frozen: bool
    image_size: Count
    saved: Literal[True] = True
    cache_features: bool = True
    second: NetworkSettings | None = None
    others: list[NetworkSettings] = []
    adapter: Literal["lora"] | None = None
    adapter_rank: Annotated[Count, Field(le=1024)] = 8

    @model_validator(mode="before")
    @classmethod
    def _unfreeze_for_adapters(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not values.get("adapter"):
            return values
        from uda.networks.backbones.adapters import require_peft

        require_peft()
        return values | {"frozen": False}

    @property
    def is_cached(self) -> bool:
        """Features can be kept only while no weight behind them changes."""
        return self.frozen and self.cache_features


class TrainerSettings(Group, extra="allow"):
    """Extra keys are further arguments of Lightning's Trainer."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: Count | Literal["auto"] | Annotated[list[Whole], Field(min_length=1)]
    num_nodes: Count
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
    max_epochs: Count | None
    max_steps: Count | None
    compile: bool | Literal["auto"]
    log_every_n_steps: Count
    checkpoint_minutes: NonNegative

    @property
    def further(self) -> dict[str, Any]:
        known = self._lightnings_arguments()
        for name in sorted((given := self.model_extra or {}).keys() - known.keys()):
            hint = did_you_mean(name, [*type(self).model_fields, *known], "trainer.", 0.6)
            raise UdaError(f"trainer.{name} is not a setting, nor an argument of Trainer.{hint}")
        return {name: value for name, value in given.items() if value is not None}

    @property
    def changing_the_result(self) -> dict[str, Any]:
        known = self._lightnings_arguments()
        return {
            f"trainer.{name}": value
            for name, value in self.further.items()
            if name not in OBSERVING and value != known[name].default
        }

    def _lightnings_arguments(self) -> Mapping[str, inspect.Parameter]:
        if not self.model_extra:
            return {}
        from lightning import Trainer

        return inspect.signature(Trainer).parameters

    @model_validator(mode="before")
    @classmethod
    def _accept_short_precision(cls, values: dict[str, Any]) -> dict[str, Any]:
        precision = str(values.get("precision"))
        return values | {"precision": PRECISION_NAMES.get(precision, precision)}


class LoggerSettings(Group):
    name: Literal["csv", "wandb", "tensorboard"]
    project: str = "uda"
    entity: str | None = None
    offline: bool = False
