"""The settings with which a run of an earlier release goes on."""

from typing import Any, TypeVar

from pydantic import BaseModel

from uda.runs.config.groups import NetworkSettings
from uda.runs.config.settings import Settings
from uda.storage.run_files import RunFiles, read_json

Group = TypeVar("Group", bound=BaseModel)

DATASET = (
    *("batch_size", "steps_per_epoch", "epoch_over"),
    *("crop", "flip", "image_size", "holdout", "unknown"),
)
TRAINER = "max_epochs", "max_steps", "precision"


def as_begun(today: Settings, run: RunFiles) -> Settings:
    """Whatever the user has not typed is as in the run's config, since defaults have changed.

    What they have typed stays, so that a command for another run is still refused.
    """
    stored, given = Settings.model_validate(run.read_config()), set(today.given)
    if today.dataset.crop == read_json(run.identity_file)["dataset.crop"]:
        given.discard("dataset.crop")  # Typed as it was then, it means what it did then.
    method_then = "self_training" if today.method.is_recipe else today.method.name
    choices = {
        "experiment": today.experiment_name == stored.experiment_name,
        "backbone": today.backbone.label == stored.backbone.label,
    }
    if stored.method.name != method_then or any(
        group in given and not same for group, same in choices.items()
    ):
        return today

    def kept(group: str, now: Group, then: BaseModel | None, keys: Any) -> Group:
        prefix = f"{group}." if group else ""
        values = dict(then or ())
        taken = (key for key in keys if key in values and prefix + key not in given)
        return now.model_copy(update={key: values[key] for key in taken})

    def network(group: str, now: Any, then: NetworkSettings | None) -> Any:
        """A folder's config may name no code that the command does not."""
        if not then or not now:
            return None if not then and not any(k.startswith(group) for k in given) else now
        if (then.library == "python" or ":" in then.name) and then.name != now.name:
            return now
        return kept(group, now, then, dict(then).keys() - {"second"})

    # An argument that its config lacks was at the class's default.
    typed = {key.split(".")[1] for key in given if key.startswith("method.")}
    arguments = {key: value for key, value in dict(today.method).items() if key in typed}
    method = stored.method.model_copy(update=arguments | {"target": today.method.target})
    backbone = network("backbone", today.backbone, stored.backbone)
    second = network("backbone.second", today.backbone.second, stored.backbone.second)
    groups = {
        "method": method,
        "dataset": kept("dataset", today.dataset, stored.dataset, DATASET),
        "trainer": kept("trainer", today.trainer, stored.trainer, TRAINER),
        "backbone": backbone.model_copy(update={"second": second}),
        "second_opinion": network("second_opinion", today.second_opinion, stored.second_opinion),
        "task": stored.task and today.task,
    }
    top = kept("", today, stored, ("experiment_name", "estimate", "compare_with_source_only"))
    return top.model_copy(update=groups)
