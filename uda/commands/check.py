"""`uda check`: read the images as `uda adapt` would, say what was read, and stop."""

import sys

from omegaconf import DictConfig

from uda.commands import adapt
from uda.commands.console import print_error
from uda.errors import UdaError
from uda.runs.config.compose import resolved
from uda.runs.config.settle import settle
from uda.runs.lookup import model_to_start_from
from uda.runs.task import load_task


def run(arguments: list[str]) -> None:
    adapt.run(arguments, "check", _check)


def _check(config: DictConfig) -> None:
    try:
        settings = settle(resolved(config))
        load_task(settings, model_to_start_from(settings), say=print)
    except UdaError as error:  # Hydra would add its overrides to the message.
        print_error(error)
        sys.exit(1)
