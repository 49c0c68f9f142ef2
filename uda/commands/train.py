"""`uda train`: Hydra composes the settings, and hands each job to `run_job`."""

import difflib
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from uda.commands.job import run_job
from uda.commands.overrides import split_arguments
from uda.commands.sweep import Sweep
from uda.errors import UdaError
from uda.files import unwritable
from uda.runs.recipes import GROUPS, choices


def run(arguments: list[str]) -> None:
    flags, overrides = split_arguments(arguments)
    sys.argv = ["uda train", *flags, *_housekeeping(), *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise, instead of printing and exiting.
    try:
        hydra.main("pkg://uda.conf", "config", version_base="1.3")(run_job)()
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UdaError(_shortened(error, overrides)) from error
    except OSError as error:  # Jobs report their own errors, so this is the sweep's folder.
        raise unwritable(Path(error.filename or "."), error) from error
    except RuntimeError as error:  # And this is the launcher: a refused or a killed job.
        reason = " ".join(str(error).strip().splitlines()[:3])
        raise UdaError(
            f"hydra/launcher failed: {reason}\nCheck the hydra.launcher settings. "
            "The same command goes on from where the sweep was."
        ) from error
    finally:
        failures = Sweep.summarise()
    if failures:
        sys.exit(1)


def _housekeeping() -> list[str]:
    """Runs keep their own folders and messages, so Hydra's are switched off."""
    return [
        "hydra.run.dir=.",
        "hydra.output_subdir=null",
        "hydra/job_logging=none",
        "hydra/hydra_logging=none",
        f"hydra.sweep.dir='${{runs_root}}/.sweeps/{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}'",
        "+hydra.callbacks.sweep._target_=uda.commands.sweep.Sweep",
    ]


def _shortened(error: Exception, overrides: list[str]) -> str:
    message = str(error).strip()
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if name.startswith(("submitit_", "joblib")):
            return "This launcher needs: pip install hydra-submitit-launcher hydra-joblib-launcher"
        if error.options:
            return f"{group}={name} is not one of {', '.join(error.options)}."
    if match := re.match(r"Could not override '([\w.]+)'", message):
        return _unknown_setting(match[1], overrides)
    if message.startswith("Ambiguous value"):
        return f"{message.splitlines()[0]}. Add -m to sweep over the values."
    if message.startswith("When parsing an override") or "Parse" in type(error).__name__:
        culprit = getattr(error, "override", "")
        return f"Cannot parse {culprit!r}. Put quotes inside the argument: \"key='a value'\"."
    cause = f" ({str(error.__cause__).splitlines()[0]})" if str(error.__cause__ or "") else ""
    return " ".join(message.split("\n\n")[0].splitlines()[:4]) + cause


def _unknown_setting(key: str, overrides: list[str]) -> str:
    pairs = (override.partition("=") for override in overrides)
    groups = [
        f"{k}={v.split(',')[0]}"
        for k, _, v in pairs
        if k in GROUPS and v.split(",")[0] in choices(k)
    ]
    with hydra.initialize_config_module("uda.conf", version_base="1.3"):
        config = hydra.compose("config", groups)
    parent, _, name = key.rpartition(".")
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
