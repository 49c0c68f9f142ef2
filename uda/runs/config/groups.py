"""The settings of the method, the dataset, the networks, the trainer and the logger.

They import torch only where a class has to be looked at.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, model_validator

from uda.arguments import (
    Count,
    NonNegative,
    Probability,
    Whole,
    checked_arguments,
    keyword_parameters,
)
from uda.choices import Crop, MemberCrop
from uda.data.domain import Task
from uda.data.images.decoding import Bands, Range
from uda.data.labels.names import simplified
from uda.data.readers.options import OPTIONS, Reading, SharedOptions
from uda.data.readers.table_files import read_text
from uda.errors import UdaError, did_you_mean, nearest
from uda.runs.config.compose import choices
from uda.runs.config.fields import Group, Place, no_such_setting

if TYPE_CHECKING:
    from uda.methods import Method

PRECISION_NAMES = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
MAX_BATCH = 16_384
DOMAINS = ("source", "target", "target_test", "target_labelled")
# Arguments of Lightning's Trainer that leave the result as it is.
OBSERVING = (
    *("logger", "profiler", "detect_anomaly", "default_root_dir", "num_sanity_val_steps"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary"),
    *("enable_autolog_hparams", "suggest_integrations", "inference_mode", "benchmark"),
)
RECIPE_KEYS = (
    *("batch_size", "steps_per_epoch", "epoch_over", "crop", "flip", "max_epochs"),
    *("compare_with_source_only", "cache_features"),
)


class MethodSettings(Group, extra="allow"):
    """Extra keys are the class's arguments."""

    target: Any = Field(alias="_target_")
    name: str
    recipes: Any = Field(None, exclude=True)

    @property
    def is_recipe(self) -> bool:
        """The recipe fits its head directly, so it has no class to train and no arguments."""
        return self.name == "recipe"

    @property
    def cls(self) -> "type[Method]":
        from uda.methods import Method
        from uda.networks.backbones.libraries import import_subclass

        if isinstance(self.target, type):
            return self.target
        return import_subclass(self.target, Method, "method._target_")

    @property
    def arguments(self) -> dict[str, Any]:
        return checked_arguments(self.cls, self.model_extra or {}, "method")

    def check_recipes(self) -> None:
        """A user's own config may read any key of a recipe, so only a near miss is refused."""
        blocks = ["default", "frozen", "adapter", "scratch", "short", *choices("dataset")]
        keys = [*RECIPE_KEYS, *keyword_parameters(self.cls)]
        for block, values in (self.recipes or {}).items():
            named = [("method.recipes", block, blocks)]
            named += [(f"method.recipes.{block}", key, keys) for key in values or ()]
            for parent, name, known in named:
                if name not in known and not name[-1].isdigit() and nearest(name, known, 0.82):
                    raise no_such_setting(parent, name, known)

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = {} if self.is_recipe else keyword_parameters(self.cls)
        return {
            f"method.{name}": None if default is inspect.Parameter.empty else default
            for name, (_, default) in parameters.items()
        }


class DatasetSettings(SharedOptions, extra="allow"):
    """Extra keys are the loader's arguments."""

    loader: str = Field(alias="_target_")
    name: str
    batch_size: Annotated[Count, Field(le=MAX_BATCH)]
    steps_per_epoch: Count | None
    epoch_over: Literal["larger", "smaller"]
    crop: Crop
    flip: bool
    augment: dict[str, Any] | None = None
    image_size: Annotated[Count, Field(le=4096)]
    holdout: Probability
    target_test: Any
    target_labelled: Any = None
    classes: list[str] | Place | None = None  # Their names, or a file of one a line.
    prompt: str | None = None
    class_map: Place | None = None
    unknown: bool = False
    skip_unreadable: bool
    bands: Bands | None = None
    pixel_range: Range | None = None
    num_workers: Annotated[Whole, Field(le=256)]
    default_task: str | None = None
    tasks: Any = None
    freezes_backbone: bool = False

    @property
    def protocol_name(self) -> str | None:
        protocol = (self.model_extra or {}).get("protocol")
        return None if protocol == "closed" else protocol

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

    @model_validator(mode="after")
    def _unfreeze_for_adapters(self) -> "BackboneSettings":
        if self.adapter:
            from uda.networks.backbones.adapters import require_peft

            require_peft()
            self.frozen = False
        return self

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
    max_epochs: Count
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
            name: value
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
