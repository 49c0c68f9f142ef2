"""`uda train`: Hydra composes the settings, and hands each job to `run_job`."""

import argparse
import difflib
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from uda.commands.parsing.overrides import split_arguments
from uda.commands.processes.cluster import requeueing
from uda.commands.processes.job import run_job
from uda.commands.processes.sweep import Sweep
from uda.errors import UdaError
from uda.runs.config.compose import GROUPS, choices, compose, in_short, quoted
from uda.runs.config.methods import only_for_training
from uda.runs.config.own_files import own_files_first
from uda.storage.atomic import unwritable

Job = Callable[[DictConfig], float | None]


def run(arguments: list[str], ready: Sequence[str] = (), job: Job = run_job) -> None:
    """`ready` are overrides in Hydra's own grammar."""
    flags, overrides = split_arguments(arguments)
    typed = ",".join(quoted(override.partition("=")[0].lstrip("+~")) for override in overrides)
    sys.argv = ["uda train", *flags, *_housekeeping(), f"++typed=[{typed}]", *ready, *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise, instead of printing and exiting.
    try:
        with requeueing(), own_files_first(_config_dir(flags)), Sweep.until_its_end:
            hydra.main("pkg://uda.conf", "config", version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UdaError(_shortened(error, [*ready, *overrides])) from error
    except OSError as error:  # Jobs report their own errors, so this is the sweep's folder.
        raise unwritable(Path(error.filename or "."), error) from error
    except RuntimeError as error:  # And this is the launcher: a refused or a killed job.
        reason = " ".join(str(error).strip().splitlines()[:3])
        raise UdaError(
            f"hydra/launcher failed: {reason}\nCheck the hydra.launcher settings, and lower its "
            "n_jobs if memory ran out. The same command goes on from where the sweep was."
        ) from error
    except ValueError as error:  # As Optuna's, when every trial has failed.
        if not Sweep.trials:
            raise
        raise UdaError(f"The search failed: {error}") from error
    finally:
        failures = Sweep.summarise()
    if failures:
        sys.exit(1)


def _config_dir(flags: list[str]) -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd")
    return parser.parse_known_args(flags)[0].config_dir


def _housekeeping() -> list[str]:
    """Runs keep their own folders and messages, so Hydra's are switched off."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    return [
        "hydra.run.dir=.",
        "hydra.output_subdir=null",
        "hydra/job_logging=none",
        "hydra/hydra_logging=none",
        f"hydra.sweep.dir='${{expanded:${{runs_root}}}}/.sweeps/{name}'",
        "+hydra.callbacks.sweep._target_=uda.commands.processes.sweep.Sweep",
    ]


def _shortened(error: Exception, overrides: list[str]) -> str:
    message = str(error).strip()
    missing = error.missing_cfg_file if isinstance(error, MissingConfigException) else None
    if "/submitit_" in (missing or ""):
        return "This launcher needs: pip install hydra-submitit-launcher"
    if "hydra/sweeper/optuna" in (missing or ""):
        return "This sweeper needs: pip install hydra-optuna-sweeper"
    if match := re.match(r"Could not override '([\w.]+)'", message):
        return _unknown_setting(match[1], overrides)
    if message.startswith("Ambiguous value"):
        return f"{message.splitlines()[0]}. Add -m to sweep over the values."
    if message.startswith("When parsing an override") or "Parse" in type(error).__name__:
        culprit = getattr(error, "override", "")
        return f"Cannot parse {culprit!r}. Put quotes inside the argument: \"key='a value'\"."
    return in_short(error)


def _unknown_setting(key: str, overrides: list[str]) -> str:
    pairs = (override.partition("=") for override in overrides)
    first = {group: value.split(",")[0] for group, _, value in pairs if group in GROUPS}
    config = compose({group: name for group, name in first.items() if name in choices(group)})
    parent, _, name = key.rpartition(".")
    if parent == "method" and "_target_" not in config.method:
        return str(only_for_training(key, config.experiment_name))
    node: Any = OmegaConf.select(config, parent) if parent else config
    if not isinstance(node, DictConfig):
        node, parent, name = config, "", key.partition(".")[0]
    known = [str(known) for known in node if known not in ("_target_", "recipes")]
    close = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean {'.'.join(filter(None, (parent, *close)))}?" if close else ""
    owner = (
        f"{parent}={node.name}" if parent in ("method", "dataset") else parent or "The top level"
    )
    return f"{key} is not a setting.{hint} {owner} has {', '.join(known)}."
