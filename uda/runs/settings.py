"""A run's settings, typed and checked before anything is read, downloaded or trained."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from uda.arguments import Count, NonNegative, Probability, Whole, checked_arguments
from uda.data.cache import default_cache_dir
from uda.data.domain import Task
from uda.data.transforms import Crop
from uda.errors import UdaError
from uda.evaluation.scores import Selection
from uda.methods import Method
from uda.networks.libraries import import_subclass

Place = Annotated[Path, AfterValidator(lambda path: Path(os.path.abspath(path.expanduser())))]
PRECISION_NAMES = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class MethodSettings(Group, extra="allow"):
    """Extra keys are the class's arguments."""

    target: Any = Field(alias="_target_")
    name: str
    recipes: Any = Field(None, exclude=True)

    @property
    def cls(self) -> type[Method]:
        if isinstance(self.target, type):
            return self.target
        return import_subclass(self.target, Method, "method._target_")

    @property
    def arguments(self) -> dict[str, Any]:
        return checked_arguments(self.cls, self.model_extra or {}, "method")


class DatasetSettings(Group, extra="allow"):
    """Extra keys are the loader's arguments."""

    loader: str = Field(alias="_target_")
    name: str
    batch_size: Count
    steps_per_epoch: Count | None
    epoch_over: Literal["larger", "smaller"]
    crop: Crop
    flip: bool
    image_size: Annotated[Count, Field(le=4096)]
    holdout: Probability
    target_test: Any
    skip_unreadable: bool
    num_workers: Whole
    default_task: str | None = None
    tasks: Any = None
    freezes_backbone: bool = False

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
        elif self.default_task not in (None, task):
            raise UdaError(f"task={task}: dataset={self.name} has only {self.default_task}.")
        return loader(**arguments)


class BackboneSettings(Group):
    label: str
    library: Literal["torchvision", "timm", "huggingface", "python"]
    name: str
    pretrained: bool
    frozen: bool
    weights: Place | None
    image_size: Count


class TrainerSettings(Group):
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: Count | Literal["auto"] | Annotated[list[Whole], Field(min_length=1)]
    num_nodes: Count
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
    max_epochs: Count
    max_steps: Count | None
    compile: bool
    log_every_n_steps: Count
    checkpoint_minutes: NonNegative

    @model_validator(mode="before")
    @classmethod
    def _accept_short_precision(cls, values: dict[str, Any]) -> dict[str, Any]:
        precision = str(values.get("precision"))
        return values | {"precision": PRECISION_NAMES.get(precision, precision)}


class LoggerSettings(Group):
    name: Literal["csv", "wandb"]
    project: str = "uda"
    entity: str | None = None
    offline: bool = False


class Settings(Group):
    method: MethodSettings
    dataset: DatasetSettings
    backbone: BackboneSettings
    trainer: TrainerSettings
    logger: LoggerSettings
    task: str | None
    seed: Whole
    selection: Selection
    compare_with_source_only: bool
    experiment_name: str
    rsda_schedule: str | None = Field(None, exclude=True)  # Read by method/rsda.yaml.
    runs_root: Place
    run_dir: Place | None
    ckpt_path: Place | None
    cache_dir: Place | None
    cache_limit_gb: NonNegative

    @property
    def cache(self) -> Path:
        return self.cache_dir or default_cache_dir()

    @classmethod
    def parse(cls, config: Mapping[str, Any]) -> "Settings":
        try:
            settings = cls.model_validate(config)
        except ValidationError as error:
            raise UdaError(explain(error)) from error
        settings._check()
        return settings

    def _check(self) -> None:
        if "seed" in self.method.arguments:
            raise UdaError("Set seed=N, not method.seed.")
        if self.dataset.batch_size < 2:
            raise UdaError("dataset.batch_size must be at least 2, for batch norm to have a batch.")
        if self.selection == "source_validation_accuracy" and not self.dataset.holdout:
            raise UdaError(f"selection={self.selection} needs a hold-out: add dataset.holdout=0.1.")
        if self.compare_with_source_only and not self.backbone.frozen:
            raise UdaError(
                "compare_with_source_only needs backbone.frozen=true. When fine-tuning, turn it "
                "off and run method=source_only by itself."
            )
        for name, file in (
            ("backbone.weights", self.backbone.weights),
            ("ckpt_path", self.ckpt_path),
        ):
            if file and not os.path.isfile(file):
                raise UdaError(f"{name}: {file} is not a file.")


def explain(error: ValidationError) -> str:
    """One line per setting. A union's alternatives add parts to the key, so it is cut to two."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        depth = (
            2 if problem["loc"][0] in ("method", "dataset", "backbone", "trainer", "logger") else 1
        )
        key = ".".join(map(str, problem["loc"][:depth]))
        reason = problem["msg"].removeprefix("Value error, ")
        line = f"{key}={problem['input']}: {reason[0].lower()}{reason[1:]}."
        if problem["type"] == "extra_forbidden":
            line = f"{key} is not a setting. `uda train --cfg job` lists them."
        if problem["type"] == "missing":
            line = f"{key} needs a value."
        lines.setdefault(key, line)
    return "\n".join(lines.values())
