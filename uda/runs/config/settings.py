"""A run's settings, typed and checked before anything is read, downloaded or trained."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from uda.arguments import NonNegative, Whole
from uda.choices import Embedding, Selection
from uda.data.custom import are_several
from uda.errors import UdaError
from uda.evaluation.objectives import NEED_HOLD_OUT, require_label_free
from uda.messages import log
from uda.runs.config.augment import build_augmentation
from uda.runs.config.fields import Group, Names, Place, explain
from uda.runs.config.groups import (
    DOMAINS,
    BackboneSettings,
    DatasetSettings,
    LoggerSettings,
    MethodSettings,
    NetworkSettings,
    TrainerSettings,
)
from uda.storage import upgrade
from uda.storage.cache_space import CacheSpace, default_cache_dir
from uda.storage.run_files import RunFiles

MAX_BATCH_PIXELS = 2**28
# Only a method that takes steps has a use for these.
OF_TRAINING = re.compile(
    r"method\..*|trainer\.max_\w+|dataset\.(batch_size|steps_per_epoch|epoch_over|augment.*)|ckpt_path"
)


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
    format_version: Literal[4]
    trust: Names = ()
    start_from: Place | None = None
    follows: Place | None = None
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
        opinion = self.second_opinion
        # A network always agrees with itself, which would pass for evidence.
        if len(members) == 1 and opinion and opinion.name != first.name:
            members["second_opinion"] = opinion.model_copy(update={"saved": False})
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

    @property
    def reads_names(self) -> bool:
        """Whether the classes' names are one more opinion."""
        return bool(self.dataset.classes or self.dataset.prompt)

    def _check(self) -> None:
        _ = self.trainer.further  # Refuses an unknown argument.
        self.dataset.check_lists()
        self._settle_the_source()
        self._settle_the_method()
        if not self.method.is_recipe:
            self._check_training()
        require_label_free(self.objective, "objective")
        for name, score in (("selection", self.selection), ("objective", self.objective)):
            if score in NEED_HOLD_OUT and not self.dataset.holdout:
                raise UdaError(f"{name}={score} needs a hold-out: add dataset.holdout=0.1.")
        if self.logger.name == "tensorboard" and not importlib.util.find_spec("tensorboard"):
            raise UdaError("logger=tensorboard needs: pip install tensorboard")
        self._check_places()

    def _settle_the_source(self) -> None:
        given = self.dataset.model_extra or {}
        if is_model(given.get("source")):
            self.start_from, given["source"] = Path(_absolute(given["source"])), None
        if self.start_from and self.start_from.is_dir():
            self.start_from = RunFiles(self.start_from).model
        if given.get("source", ...) is None and not (self.start_from or self.dataset.classes):
            raise UdaError(
                "Set dataset.source to a folder of images, or to a list or CSV file, or name the "
                "classes with dataset.classes=[a,b]."
            )
        if self.dataset.prompt and "{}" not in self.dataset.prompt:
            raise UdaError("dataset.prompt needs {} where a class's name goes.")

    def _settle_the_method(self) -> None:
        """What the recipe cannot do, self-training does."""
        if not self.method.is_recipe:
            return
        asked = [key for key in self.given if OF_TRAINING.fullmatch(key)]
        if self.dataset.holdout and "dataset.holdout" in self.given:
            asked.append("dataset.holdout")
        if self.selection != "last":
            asked.append("selection")
        if not self.backbone.is_cached:
            asked.append("a backbone whose features are not cached")
        if asked:
            log.info(f"The recipe takes no steps, so with {asked[0]} it is method=self_training.")
            self.method.name = "self_training"
        else:
            self.dataset.holdout = 0

    def _check_training(self) -> None:
        from uda.data.batches.augmentation import NOT_ON_FEATURES

        self.method.check_recipes()
        if self.reads_names:
            raise UdaError(
                f"method={self.method.name} cannot read class names. Leave out dataset.classes and "
                "dataset.prompt, or the method and its settings."
            )
        if self.dataset.unknown and not self.method.cls.finds_unknown:
            raise UdaError(
                f"method={self.method.name} cannot find unknown classes. Use method=recipe, "
                "or dataset.unknown=false."
            )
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
        if self.compare_with_source_only and not self.backbone.frozen:
            raise UdaError(
                "compare_with_source_only needs backbone.frozen=true. When fine-tuning, turn it "
                "off and run method=source_only by itself."
            )

    def _check_places(self) -> None:
        given = self.dataset.model_extra or {}
        for name, file in (
            ("ckpt_path", self.ckpt_path),
            ("start_from", self.start_from),
            ("dataset.class_map", self.dataset.class_map),
            *((f"{name}.weights", member.weights) for name, member in self.committee.items()),
        ):
            if file and not os.path.isfile(file):
                raise UdaError(f"{name}: {file} is not a file.")
        if self.follows and not RunFiles(self.follows).result.exists():
            raise UdaError(f"follows: {self.follows} is not a finished run.")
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
        return config | {"run_dir": None, "ckpt_path": None, "follows": None, "trust": []}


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
