"""Going on with a run of an earlier release, whose defaults and readers were others.

`storage/upgrade.py` brings its files up to date as they are read.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uda.errors import UdaError
from uda.messages import log
from uda.runs.config.compose import GROUPS
from uda.runs.config.fields import absolute, nodes_in
from uda.storage import upgrade
from uda.storage.run_files import RunFiles, read_json

if TYPE_CHECKING:
    from uda.runs.config.methods import MethodSettings

# What decides a result, apart from the data. The rest, such as places, is the command's.
BEGUN_WITH = {
    "dataset": (
        *("batch_size", "steps_per_epoch", "epoch_over"),
        *("crop", "flip", "image_size", "holdout", "unknown"),
    ),
    "trainer": ("max_epochs", "max_steps", "precision"),
}
BEGUN_WHOLE = (
    *("method", "backbone", "second_opinion"),
    *("experiment_name", "estimate", "compare_with_source_only"),
)
NAMES_ONLY = "experiment_name", "backbone.label", "method._target_", "dataset.unknown"
SELF_TRAINING = "uda.methods.SelfTraining"
ONCE_PASSED_OVER = "*.[mM][pP][oO]", "*.[dD][cC][mM]", "*.[dD][iI][cC][oO][mM]"


def as_begun(config: Mapping[str, Any]) -> dict[str, Any]:
    """An old run that the config names takes its stored settings, except for those `typed`.

    Those stay, so that a command for another run is still refused.
    """
    typed = set(config.get("typed", ()))
    today = upgrade.config({key: config[key] for key in config if key != "typed"}, typed)
    if not (run := named_run(today["run_dir"], today["ckpt_path"])):
        return today
    stored, method = run.read_config(), today["method"]
    if stored["backbone"]["name"] == "features":  # Whichever the command names plays no part.
        stored["backbone"] = today["backbone"]
    if today["dataset"]["crop"] == read_json(run.identity_file)["dataset.crop"]:
        typed.discard("dataset.crop")  # Typed as it was then, it means what it did then.
    is_same = {
        "experiment": today["experiment_name"] == stored["experiment_name"],
        "backbone": today["backbone"]["label"] == stored["backbone"]["label"],
    }
    # Self-training once did the recipe's work, and later whatever the recipe could not.
    names = [method["name"], *([] if "_target_" in method else ["self_training"])]
    if stored["method"]["name"] not in names or not all(is_same.get(key, True) for key in typed):
        return today
    typed -= set(GROUPS)
    if "_target_" in stored["method"]:
        stored["method"]["_target_"] = method.get("_target_", SELF_TRAINING)
    begun = {key: stored.get(key, False) for key in BEGUN_WHOLE}
    for group, keys in BEGUN_WITH.items():
        begun[group] = today[group] | {k: v for k, v in stored[group].items() if k in keys}
    begun = _with_typed(today | begun | {"task": stored["task"] and today["task"]}, today, typed)
    if not set(_code_in(begun)) <= {SELF_TRAINING, *_code_in(today)}:
        return today  # A folder may come from anyone, and so names no code for us.
    if changes := _what_is_kept(run, begun, today):
        say_what_is_kept(run, "; ".join(changes))
    return begun


def named_run(run_dir: str | Path | None, ckpt_path: str | Path | None) -> RunFiles | None:
    """The run of an earlier release that these settings name, if they do."""
    if not (run_dir or ckpt_path):
        return None
    run = RunFiles(absolute(str(ckpt_path)).parent.parent if ckpt_path else absolute(str(run_dir)))
    is_run = run.has_begun and run.config.exists()
    is_old = is_run and upgrade.version_of(read_json(run.identity_file)) < upgrade.FORMAT_VERSION
    return run if is_old else None


def say_what_is_kept(run: RunFiles, change: str) -> None:
    log.warning(
        f"{run.path} comes from an earlier release, and keeps what it began with. This release "
        f"would give another result, in a new run_dir: {change}."
    )


def readings(run: RunFiles) -> list[dict[str, Any]]:
    """The ways in which its release may have read its data, beside today's.

    Each holds reading `options`, a `decoding`, patterns to `exclude`, and whether the target's
    labels were read.
    """
    version = upgrade.version_of(read_json(run.identity_file))
    decoding: dict[str, Any] = {"first_page": version < 3, **upgrade.EARLIER_DECODING}
    decoding |= upgrade.FULL_RANGES if version == 1 else {}
    as_written, by_folders = {"labels_as_written": True}, {"class_level": "first"}
    options = [as_written | by_folders] if version == 1 else [{}, as_written, by_folders]
    return [
        {"options": own, "decoding": decoding, "exclude": exclude, "target_labels": are_read}
        for own in options
        for exclude in ((), ONCE_PASSED_OVER)[: 1 + (version < 3)]
        for are_read in (True, False)
    ]


def comparable(
    stored: Mapping[str, Any], today: Mapping[str, Any], run: RunFiles, method: "MethodSettings"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Two identities, without what the stored one could not record."""
    version, unrecorded = upgrade.version_of(stored), ["format_version"]
    config = run.read_config() if upgrade.has_other_defaults(stored) and run.config.exists() else {}
    if version < 3 or (version == 3 and "recipe" in stored.keys() & today.keys()):
        unrecorded.append("recipe")
    if version < 4:
        unrecorded += ["trainer.max_time", "trainer.callbacks.code"]
    if version == 1:
        unrecorded += ["method._target_", "method.code", "embedding"]
    then, now = (
        {key: value for key, value in own.items() if key not in unrecorded}
        for own in (upgrade.identity(stored, config), today)
    )
    if config and method.target:  # Its identity may not name its class.
        then["method's class"] = re.findall(r"\w+", config["method"]["_target_"])[-1]
        now["method's class"] = method.cls.__name__
    return then, now


def _with_typed(then: Any, now: Any, typed: Collection[str], key: str = "") -> Any:
    def is_typed(within: str) -> bool:
        return any(f"{own}.".startswith(f"{within}.") for own in typed)

    if key in typed or not (isinstance(then, dict) and isinstance(now, dict)):
        return now
    keys = {name: f"{key}.{name}".lstrip(".") for name in now}
    return then | {
        name: _with_typed(then.get(name), now[name], typed, keys[name])
        for name in now
        if is_typed(keys[name])
    }


def _code_in(config: Any) -> Iterator[Any]:
    for node in nodes_in(config):
        yield node.get("_target_")
        if node.get("library") == "python" or ":" in str(node.get("name")):
            yield node["name"]


def _what_is_kept(run: RunFiles, begun: dict[str, Any], today: dict[str, Any]) -> list[str]:
    identity, changes = read_json(run.identity_file), list(_changes(begun, today))
    if upgrade.has_other_defaults(identity) and today.get("estimate"):
        changes = ["the recipe is new, and the old one's estimate misled on new kinds of image"]
    elif begun["method"]["name"] != today["method"]["name"]:
        changes = ["the recipe no longer hands over to self-training"]
    elif "_target_" not in today["method"]:
        changes.append(
            "the recipe keeps rare classes, and a taught head leaves images to the audit"
        )
    with suppress(UdaError):
        if run.read_result().get("embedding") == "int8":
            changes.append("its features are in int8, which no new run takes")
    return changes


def _changes(then: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        for name in sorted(then.keys() & now.keys()):
            yield from _changes(then[name], now[name], f"{key}.{name}".lstrip("."))
    elif key not in NAMES_ONLY and not key.endswith(".weights") and then is not now and then != now:
        yield f"{key} was {then}, and is now {now}"
