"""A run's settings, typed and frozen."""

import os
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from uda.arguments import NonNegative, Whole
from uda.choices import Embedding, Selection
from uda.data.custom import are_several
from uda.runs.config.fields import Group, Names, Place, absolute
from uda.runs.config.groups import (
    DOMAINS,
    BackboneSettings,
    DatasetSettings,
    LoggerSettings,
    NetworkSettings,
    TrainerSettings,
)
from uda.runs.config.methods import KINDS, MethodSettings, RecipeSettings, StudentSettings
from uda.storage.cache_space import CacheSpace, default_cache_dir
from uda.storage.upgrade import CENTRE_SHARE


class Settings(Group):
    method: RecipeSettings | StudentSettings | MethodSettings
    dataset: DatasetSettings
    backbone: BackboneSettings
    trainer: TrainerSettings
    logger: LoggerSettings
    callbacks: dict[str, dict[str, Any]] = {}
    task: str | None
    seed: Whole
    selection: Selection
    compare_with_source_only: bool
    experiment_name: str
    rsda_schedule: str | None = Field(None, exclude=True)  # Read by method/rsda.yaml.
    block: str | None = Field(None, alias="recipe", exclude=True)  # Read while composing.
    runs_root: Place
    run_dir: Place | None
    ckpt_path: Place | None
    cache_dir: Place | None
    cache_limit_gb: NonNegative
    format_version: Literal[4]
    trust: Names = ()
    start_from: Place | None = None
    teacher: Place | None = None
    follows: Place | None = None
    embedding: Literal["auto", Embedding] = "auto"
    estimate: bool = False
    report: bool = False
    objective: str = "cluster_ami"
    save_model: bool = True
    second_opinion: NetworkSettings | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _of_its_kind(cls, method: dict[str, Any]) -> MethodSettings:
        kind = KINDS.get(method.get("name", ""), MethodSettings)
        return kind.model_validate(method)

    @field_validator("callbacks", mode="before")
    @classmethod
    def _without_nulls(cls, callbacks: Any) -> Any:
        given = (callbacks or {}).items()
        if lacking := [name for name, own in given if own and "_target_" not in own]:
            raise ValueError(f"callbacks.{lacking[0]}._target_ needs a value")
        return {name: own for name, own in given if own}

    @property
    def cache(self) -> Path:
        return self.cache_dir or default_cache_dir()

    def cache_space(self) -> CacheSpace:
        return CacheSpace(self.cache, self.cache_limit_gb)

    @property
    def committee(self) -> dict[str, NetworkSettings]:
        """The run's networks by their settings' names. A lone backbone needs a second opinion.

        `dataset.image_size` is the first member's size, and that of any other that names none.
        """
        first, others, opinion = self.backbone, self.backbone.others, self.second_opinion
        members: dict[str, NetworkSettings] = {"backbone": first}
        members |= {"backbone.second": first.second} if first.second else {}
        members |= {f"backbone.others.{number}": other for number, other in enumerate(others)}
        # A network always agrees with itself, which would pass for evidence.
        if len(members) == 1 and opinion and opinion.name != first.name:
            members["second_opinion"] = opinion.model_copy(update={"saved": False})
        shared, is_alone = self.dataset.image_size, sum(m.saved for m in members.values()) == 1
        for name, member in members.items():
            size = shared if member.crop == "whole" or is_alone else round(shared * CENTRE_SHARE)
            size = size if member is first else member.image_size or size
            members[name] = member.model_copy(update={"image_size": size})
        return {name: member for name, member in members.items() if member.saved or self.estimate}

    @property
    def shared_size(self) -> int:
        """The side of the square from which the saved members take their views."""
        sizes = (member.image_size or 0 for member in self.committee.values() if member.saved)
        return max(self.dataset.image_size, *sizes)

    @property
    def trusted(self) -> list[str]:
        """To name a network in the settings is to trust it."""
        return [*self.trust, *(member.name for member in self.committee.values())]

    @property
    def reads_names(self) -> bool:
        """Whether the classes' names are one more opinion."""
        return bool(self.dataset.classes or self.dataset.prompt)

    def values(self, *keys: str) -> dict[str, Any]:
        return {key: attrgetter(key)(self) for key in keys}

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


def _stored_place(value: Any) -> Any:
    if isinstance(value, str):
        return os.fspath(absolute(value))
    if are_several(value):
        return list(map(_stored_place, value))
    return None if value is None else f"<{type(value).__name__}>"
