"""The data that a student takes over from its teacher's run."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from uda.errors import UdaError
from uda.runs.config.fields import absolute
from uda.storage.moving import relocated
from uda.storage.run_files import RunFiles

# A student has its own ways to train, and the classes of its teacher's model.
ITS_OWN = (
    *("batch_size", "steps_per_epoch", "epoch_over", "crop", "flip", "augment", "image_size"),
    *("holdout", "balance", "num_workers", "classes", "prompt", "unknown", "target_further"),
)


def teachers_run(place: str | Path) -> RunFiles:
    if not (run := RunFiles.of_model(absolute(place))) or not run.result.exists():
        raise UdaError(f"{place} is not a finished run. Give the folder of its result.json.")
    if run.read_result()["backbone"] == "features":
        raise UdaError(f"{place} was made from feature files, and a student needs images.")
    return run


def with_teachers_data(config: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
    """The settings that the user has `given` stay."""
    run, own = teachers_run(config["teacher"]), config["dataset"]
    stored = relocated(run.read_config(), run)
    theirs = stored["dataset"]
    if not theirs["_target_"].startswith("uda.") and theirs["_target_"] not in config["trust"]:
        raise UdaError(f"{run.config} names code. To run it, add trust=[{theirs['_target_']}].")
    kept = {*ITS_OWN, *(key.split(".")[1] for key in given if key.startswith("dataset."))}
    dataset = theirs | {key: own[key] for key in own.keys() & kept}
    for name in ("root", "source", "target", "target_test", "target_labelled"):
        places = dataset.get(name)
        for place in places if isinstance(places, list) else [places]:
            if name not in kept and isinstance(place, str) and not os.path.exists(place):
                raise UdaError(
                    f"A student needs its teacher's images, and {place} is gone. Say where it is "
                    f"now, with dataset.{name}=PLACE."
                )
    if dataset.get("sample") and isinstance(target := dataset.get("target"), str):
        # The target stays the teacher's sample, so that one audit measures both.
        dataset["target_further"] = [*filter(None, [dataset["target_further"]]), target]
    seed = config["seed"] if "seed" in given else stored["seed"]
    return config | {
        "dataset": dataset,
        "task": stored["task"],
        "seed": seed,
        "teacher": str(run.path),
    }
