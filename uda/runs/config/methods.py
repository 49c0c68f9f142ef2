"""The two kinds of `method`: a class that is trained, and the recipe, which takes no steps."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from uda.arguments import checked_arguments, keyword_parameters
from uda.errors import UdaError, nearest
from uda.runs.config import callbacks
from uda.runs.config.code_hash import code_hash
from uda.runs.config.compose import choices
from uda.runs.config.fields import Group, no_such_setting

if TYPE_CHECKING:  # Torch is imported only where a class has to be looked at.
    from uda.methods import Method
    from uda.runs.config.settings import Settings

# Raise the first when the recipe predicts otherwise, and the second when its check of a trained
# model gives other verdicts.
RECIPE_VERSION, CHECK_VERSION = 4, 3
MAX_BATCH_PIXELS = 2**28
BLOCK_KEYS = (
    *("batch_size", "steps_per_epoch", "epoch_over", "crop", "flip", "holdout", "max_epochs"),
    *("compare_with_source_only", "cache_features"),
)
OF_STEPS = (
    *("dataset.batch_size", "dataset.steps_per_epoch", "dataset.epoch_over", "dataset.holdout"),
    *("trainer.max_epochs", "trainer.max_steps"),
)


class MethodSettings(Group, extra="allow"):
    """Extra keys are the class's arguments. `blocks` hold its lengths for each kind of run."""

    learner: ClassVar[str] = "uda.runs.training.learner.Training"
    inherits_unknown: ClassVar[bool] = False  # Unasked, from a model that stands in for the source.

    target: Any = Field(alias="_target_")
    name: str
    blocks: Any = Field(None, alias="recipes", exclude=True)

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

    @property
    def defaults(self) -> dict[str, Any]:
        return {
            f"method.{name}": None if default is inspect.Parameter.empty else default
            for name, (_, default) in keyword_parameters(self.cls).items()
        }

    def check(self, settings: "Settings") -> None:
        from uda.data.batches.augmentation import NOT_ON_FEATURES

        dataset, is_cached = settings.dataset, settings.backbone.is_cached
        self._check_blocks()
        for name, config in settings.callbacks.items():
            callbacks.build(name, config)
        if settings.reads_names:
            raise UdaError(
                f"method={self.name} cannot read class names. Leave out dataset.classes and "
                "dataset.prompt, or the method and its settings."
            )
        if dataset.unknown and not self.cls.finds_unknown:
            raise UdaError(
                f"method={self.name} cannot find unknown classes. Use method=recipe, "
                "or dataset.unknown=false."
            )
        if dataset.augmentation() and is_cached:
            raise UdaError(NOT_ON_FEATURES)
        if "seed" in self.arguments:
            raise UdaError("Set seed=N, not method.seed.")
        if not (dataset.epoch_over and (settings.trainer.max_epochs or settings.trainer.max_steps)):
            raise UdaError("trainer.max_epochs and dataset.epoch_over each need a value.")
        if (batch_size := dataset.batch_size or 0) < 2:
            raise UdaError("dataset.batch_size must be at least 2, for batch norm to have a batch.")
        if batch_size > (most := MAX_BATCH_PIXELS // dataset.image_size**2) and not is_cached:
            raise UdaError(
                f"dataset.batch_size={batch_size} is past the limit of {most:,} "
                f"images of {dataset.image_size} pixels. Lower it."
            )
        if settings.compare_with_source_only and not settings.backbone.frozen:
            raise UdaError(
                "compare_with_source_only needs backbone.frozen=true. When fine-tuning, turn it "
                "off and run method=source_only by itself."
            )

    def identity(self, settings: "Settings") -> dict[str, Any]:
        """Its part of a run's. An argument that is at the class's default is left out."""
        from uda.methods.added_terms import Term

        cls, defaults = self.cls, self.defaults
        given = {f"method.{name}": value for name, value in self.arguments.items()}
        identity = settings.values(*OF_STEPS, "dataset.flip", "trainer.precision")
        identity |= {key: value for key, value in given.items() if value != defaults[key]}
        if isinstance(identity.get("method.terms"), dict):
            for name, value in identity.pop("method.terms").items():
                term, key = Term(name, value), f"method.terms.{name}"
                identity[key] = term.weight
                identity |= {f"{key}.{option}": chosen for option, chosen in term.options.items()}
                if term.path:
                    identity[f"{key}.code"] = code_hash(term.function)
        if cls.__module__ != f"uda.methods.{self.name}":
            identity["method._target_"] = f"{cls.__module__}.{cls.__qualname__}"
        if not cls.is_shipped():
            identity["method.code"] = code_hash(cls)
        identity |= {"dataset.balance": True} if settings.dataset.balance else {}
        if code := callbacks.code_of(settings.trainer.further.get("callbacks")):
            identity["trainer.callbacks.code"] = code
        identity |= callbacks.identity_of(settings.callbacks)
        return identity | settings.trainer.changing_the_result

    def _check_blocks(self) -> None:
        """A user's own config may read any key of a block, so only a near miss is refused."""
        blocks = ["default", "frozen", "adapter", "scratch", "short"]
        blocks += [*choices("dataset"), *choices("backbone")]
        keys = [*BLOCK_KEYS, *keyword_parameters(self.cls)]
        for block, values in (self.blocks or {}).items():
            named = [("method.recipes", block, blocks)]
            named += [(f"method.recipes.{block}", key, keys) for key in values or ()]
            for parent, name, known in named:
                if name not in known and not name[-1].isdigit() and nearest(name, known, 0.82):
                    raise no_such_setting(parent, name, known)


class RecipeSettings(MethodSettings):
    """It has no class and no arguments, and its config leaves every setting of training null."""

    learner: ClassVar[str] = "uda.runs.fitting.Fitting"
    inherits_unknown: ClassVar[bool] = True

    target: None = Field(None, alias="_target_", exclude=True)

    @property
    def defaults(self) -> dict[str, Any]:
        return {}

    def check(self, settings: "Settings") -> None:
        own = (self.model_extra or {}).items()
        asked = [f"method.{name}" for name, value in own if value is not None]
        values = settings.values(*OF_STEPS, "dataset.augment", "dataset.balance", "ckpt_path")
        asked += [key for key, value in values.items() if value]
        asked += settings.trainer.changing_the_result
        asked += [f"callbacks.{name}" for name in settings.callbacks]
        asked += ["trainer.max_time"] * ("max_time" in settings.trainer.further)
        if settings.selection != "last":
            asked.append(f"selection={settings.selection}")
        if not settings.backbone.is_cached:
            asked.append("a backbone that is not frozen and cached")
        if asked:
            raise only_for_training(asked[0], settings.experiment_name)

    def identity(self, settings: "Settings") -> dict[str, Any]:
        return {"recipe": RECIPE_VERSION}


class StudentSettings(MethodSettings):
    learner: ClassVar[str] = "uda.runs.training.distilling.Distilling"

    def check(self, settings: "Settings") -> None:
        super().check(settings)
        if settings.backbone.is_cached or settings.start_from or settings.dataset.holdout:
            raise UdaError(
                "A student is fine-tuned on all its images. Leave out backbone.frozen, start_from "
                "and dataset.holdout."
            )


KINDS: dict[str, type[MethodSettings]] = {"recipe": RecipeSettings, "distill": StudentSettings}


def only_for_training(setting: str, experiment: str) -> UdaError:
    """Naming a method alone would change `best` into `quick`."""
    kept = " experiment=best" if experiment == "best" else ""
    return UdaError(
        f"The recipe takes no steps, so it has no use for {setting}. Leave that out, or add "
        f"method=self_training{kept}, which trains on the same backbone."
    )
