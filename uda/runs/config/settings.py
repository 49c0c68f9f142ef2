"""A run's settings, typed and checked before anything is read, downloaded or trained."""

import importlib.util
import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from lightning import Trainer
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from uda.arguments import (
    Count,
    NonNegative,
    Probability,
    Whole,
    checked_arguments,
    keyword_parameters,
)
from uda.data.batches.augmentation import NOT_ON_FEATURES, build_augmentation
from uda.data.batches.transforms import Crop
from uda.data.custom import are_several
from uda.data.domain import Task
from uda.data.images.decoding import Bands, Range
from uda.data.readers.options import OPTIONS, Patterns, SharedOptions
from uda.errors import UdaError, did_you_mean, nearest
from uda.evaluation.objectives import NEED_HOLD_OUT, require_label_free
from uda.evaluation.scores import Selection
from uda.methods import Method
from uda.networks.backbones.adapters import require_peft
from uda.networks.backbones.engines import Embedding
from uda.networks.backbones.libraries import import_subclass
from uda.networks.committee import MemberCrop
from uda.runs.config.compose import GROUPS, choices
from uda.storage import upgrade
from uda.storage.cache_space import CacheSpace, default_cache_dir
from uda.storage.run_files import RunFiles

Place = Annotated[Path, AfterValidator(lambda path: Path(os.path.abspath(path.expanduser())))]
Names = Patterns  # One, or several as [a,b].
PRECISION_NAMES = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
MAX_BATCH, MAX_BATCH_PIXELS = 16_384, 2**28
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


def no_such_setting(parent: str, name: str, known: Sequence[str]) -> UdaError:
    return UdaError(f"{parent}.{name} is not a setting.{did_you_mean(name, known, f'{parent}.')}")


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class MethodSettings(Group, extra="allow"):
    """Extra keys are the class's arguments."""

    target: Any = Field(alias="_target_")
    name: str
    recipes: Any = Field(None, exclude=True)
    replaces: str | None = Field(None, exclude=True)  # The method that was once the default here.

    @property
    def cls(self) -> type[Method]:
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
        parameters = keyword_parameters(self.cls)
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
    compile: bool
    log_every_n_steps: Count
    checkpoint_minutes: NonNegative

    @property
    def further(self) -> dict[str, Any]:
        known = inspect.signature(Trainer).parameters
        for name in sorted((given := self.model_extra or {}).keys() - known.keys()):
            hint = did_you_mean(name, [*type(self).model_fields, *known], "trainer.", 0.6)
            raise UdaError(f"trainer.{name} is not a setting, nor an argument of Trainer.{hint}")
        return {name: value for name, value in given.items() if value is not None}

    @property
    def changing_the_result(self) -> dict[str, Any]:
        known = inspect.signature(Trainer).parameters
        return {
            name: value
            for name, value in self.further.items()
            if name not in OBSERVING and value != known[name].default
        }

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
    recipe: str | None = Field(None, exclude=True)  # Read while composing.
    runs_root: Place
    run_dir: Place | None
    ckpt_path: Place | None
    cache_dir: Place | None
    cache_limit_gb: NonNegative
    given: list[str] = Field([], exclude=True)  # The keys that the user typed.
    format_version: Literal[3]
    trust: Names = ()
    start_from: Place | None = None
    embedding: Literal["auto", Embedding] = "auto"
    estimate: bool = False
    report: bool = False
    objective: str = "cluster_ami"
    save_model: bool = True
    second_opinion: NetworkSettings | None = None

    @property
    def cache(self) -> Path:
        return self.cache_dir or default_cache_dir()

    def cache_space(self) -> CacheSpace:
        return CacheSpace(self.cache, self.cache_limit_gb)

    @property
    def committee(self) -> dict[str, NetworkSettings]:
        """The run's networks by their settings' names. A lone backbone needs a second opinion."""
        first, others = self.backbone, self.backbone.others
        members: dict[str, NetworkSettings] = {"backbone": first}
        members |= {"backbone.second": first.second} if first.second else {}
        members |= {f"backbone.others.{number}": other for number, other in enumerate(others)}
        if len(members) == 1 and self.second_opinion:
            members["second_opinion"] = self.second_opinion.model_copy(update={"saved": False})
        return {name: member for name, member in members.items() if member.saved or self.estimate}

    @property
    def trusted(self) -> list[str]:
        """To name a network in the settings is to trust it."""
        return [*self.trust, *(member.name for member in self.committee.values())]

    @classmethod
    def parse(cls, config: Mapping[str, Any]) -> "Settings":
        try:
            settings = cls.model_validate(upgrade.config(config))
        except ValidationError as error:
            raise UdaError(explain(error)) from error
        settings._check()
        return settings

    def _check(self) -> None:
        _ = self.trainer.further  # Refuses an unknown argument.
        self.dataset.check_lists()
        self.method.check_recipes()
        given = self.dataset.model_extra or {}
        if is_model(given.get("source")):
            self.start_from, given["source"] = Path(_absolute(given["source"])), None
        if given.get("source", ...) is None and not self.start_from:
            raise UdaError("Set dataset.source to a folder of images, or to a list or CSV file.")
        if self.dataset.unknown and not self.method.cls.finds_unknown:
            raise UdaError(
                f"method={self.method.name} cannot find unknown classes. Use method=self_training, "
                "or dataset.unknown=false."
            )
        if self.start_from and self.start_from.is_dir():
            self.start_from = RunFiles(self.start_from).model
        if self.dataset.augment:
            build_augmentation(self.dataset.augment)
            if self.backbone.is_cached:
                raise UdaError(NOT_ON_FEATURES)
        if "seed" in self.method.arguments:
            raise UdaError("Set seed=N, not method.seed.")
        if self.dataset.batch_size < 2:
            raise UdaError("dataset.batch_size must be at least 2, for batch norm to have a batch.")
        most = MAX_BATCH_PIXELS // self.dataset.image_size**2
        if self.dataset.batch_size > most and not self.backbone.is_cached:
            raise UdaError(
                f"dataset.batch_size={self.dataset.batch_size} is past the limit of {most:,} "
                f"images of {self.dataset.image_size} pixels. Lower it."
            )
        require_label_free(self.objective, "objective")
        for name, score in (("selection", self.selection), ("objective", self.objective)):
            if score in NEED_HOLD_OUT and not self.dataset.holdout:
                raise UdaError(f"{name}={score} needs a hold-out: add dataset.holdout=0.1.")
        if self.logger.name == "tensorboard" and not importlib.util.find_spec("tensorboard"):
            raise UdaError("logger=tensorboard needs: pip install tensorboard")
        if self.compare_with_source_only and not self.backbone.frozen:
            raise UdaError(
                "compare_with_source_only needs backbone.frozen=true. When fine-tuning, turn it "
                "off and run method=source_only by itself."
            )
        for name, file in (
            ("ckpt_path", self.ckpt_path),
            ("start_from", self.start_from),
            ("dataset.class_map", self.dataset.class_map),
            *((f"{name}.weights", member.weights) for name, member in self.committee.items()),
        ):
            if file and not os.path.isfile(file):
                raise UdaError(f"{name}: {file} is not a file.")
        for name in ("source", "target", "root"):
            for folder in given[name] if are_several(given.get(name)) else [given.get(name)]:
                if isinstance(folder, str):
                    self._keep_outside(_absolute(folder), is_domain=name != "root")

    def _keep_outside(self, folder: str, is_domain: bool) -> None:
        """A report's figures inside a domain would be read as its images by the next run."""
        runs = {"run_dir": self.run_dir} if self.run_dir else {"runs_root": self.runs_root}
        for name, path in {"cache_dir": self.cache_dir, **(runs if is_domain else {})}.items():
            if path and path.is_relative_to(folder):
                raise UdaError(
                    f"{name}={path} lies inside the dataset {folder}. Choose another place."
                )

    def stored(self) -> dict[str, Any]:
        """Plain data with absolute paths. Where this run was kept is no part of repeating it."""
        places = {"root", *DOMAINS}
        config = self.model_dump(
            mode="json", by_alias=True, exclude={"dataset": places}, fallback=repr
        )
        for name in sorted(places & self.dataset.model_fields_set):
            config["dataset"][name] = _stored_place(getattr(self.dataset, name))
        if isinstance(cls := self.method.target, type):
            config["method"]["_target_"] = f"{cls.__module__}.{cls.__qualname__}"
        return config | {"run_dir": None, "ckpt_path": None, "trust": []}


def is_model(source: Any) -> bool:
    """Whether a checkpoint or a run's folder stands where source images would."""
    if not isinstance(source, str):
        return False
    return source.lower().endswith(".ckpt") or os.path.isfile(RunFiles(_absolute(source)).model)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _stored_place(value: Any) -> Any:
    if isinstance(value, str):
        return _absolute(value)
    if are_several(value):
        return list(map(_stored_place, value))
    return None if value is None else f"<{type(value).__name__}>"


def explain(error: ValidationError) -> str:
    """One line per setting. A union's alternatives add parts to the key, so it is cut to two."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        depth = 2 if problem["loc"][0] in (*GROUPS, "second_opinion") else 1
        key = ".".join(map(str, problem["loc"][:depth]))
        reason = problem["msg"].removeprefix("Value error, ")
        line = f"{key}={problem['input']}: {reason[0].lower()}{reason[1:]}."
        if problem["type"] == "extra_forbidden":
            line = f"{key} is not a setting. `uda train --cfg job` lists them."
        if problem["type"] == "missing":
            line = f"{key} needs a value."
        lines.setdefault(key, line)
    return "\n".join(lines.values())
