"""A stored run's settings, for a run with other answers. Its folder may come from anyone."""

import json
import re
from collections.abc import Collection
from importlib.resources import files

from uda.messages import quietly
from uda.networks.backbones.trust import foreign_names, require_trust
from uda.runs.config.fields import nodes_in
from uda.runs.config.settings import Settings
from uda.runs.config.settle import settle
from uda.runs.lookup import model_to_start_from
from uda.storage.moving import relocated, runs_root_now
from uda.storage.run_files import RunFiles

TORCHVISION_TRANSFORM = re.compile(r"torchvision\.transforms\.v2\.[A-Z]\w+")


def trusted_settings(
    run: RunFiles, trust: Collection[str], made_in: str | None
) -> tuple[Settings, bool]:
    """Without answers, for this machine, and whether any of their places has moved.

    It refuses what would import or download more than uda ships.
    """
    # The file escapes ${ for Hydra. Nothing is interpolated here.
    config = json.loads(json.dumps(run.read_config()).replace(r"\\${", "${"))
    config |= {"trust": list(trust), "run_dir": None, "ckpt_path": None}
    config |= {"logger": {"name": "csv"}, "report": True}  # Nothing goes to its maker's account.
    config["embedding"] = config.get("embedding", "auto").replace("int8", "auto")
    config["dataset"]["target_labelled"] = None
    (config["dataset"].get("lists") or {}).pop("target_labelled", None)
    config["runs_root"] = runs_root_now(run, config["runs_root"], made_in)
    # The page's own process does the work, and the run may come from a machine with other GPUs.
    device = "cpu" if config["trainer"]["accelerator"] == "cpu" else "auto"
    config["trainer"] |= {"accelerator": device, "devices": 1, "num_nodes": 1}
    stored, config = config, relocated(config, run) | {"runs_root": config["runs_root"]}
    shipped = _shipped_targets()
    named = (str(node["_target_"]) for node in nodes_in(config) if "_target_" in node)
    code = [n for n in named if not (n in shipped or TORCHVISION_TRANSFORM.fullmatch(n))]
    require_trust(code, trust, run.config)  # Before parsing, which imports a method.
    settings = settle(config)
    members = dict(settings.committee)
    if settings.start_from:  # Its backbone takes the place of those that the settings name.
        with quietly():
            model_to_start_from(settings, trust=trust)
        members = {name: own for name, own in members.items() if name == "second_opinion"}
    specs = ({"origin": member.model_dump()} for member in members.values())
    require_trust([n for spec in specs for n in foreign_names(spec, True)], trust, run.config)
    return settings, config != stored


def _shipped_targets() -> set[str]:
    groups = (files("uda.conf").joinpath(group) for group in ("method", "dataset"))
    choices = (file for group in groups for file in group.iterdir() if file.name.endswith(".yaml"))
    text = "\n".join(file.read_text("utf-8") for file in choices)
    return set(re.findall(r"_target_: (\S+)", text))
