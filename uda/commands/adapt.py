"""`uda adapt`: short for `uda train` on the user's own images, with a report."""

import os
import re

from uda.commands import train
from uda.commands.parsing.overrides import VALUE_FLAGS, literal
from uda.commands.processes.job import run_job
from uda.errors import UdaError
from uda.runs.config.compose import adapting_defaults


def run(arguments: list[str], command: str = "adapt", job: train.Job = run_job) -> None:
    paths, rest = [], []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_setting = re.match(r"-|[+~]*[\w./@]+=", argument) and not os.path.lexists(argument)
        if is_setting or previous in VALUE_FLAGS:
            rest.append(argument)
        else:
            paths.append(argument)
    given = {argument.partition("=")[0].lstrip("+") for argument in rest}
    if len(paths) < (1 if "dataset.classes" in given else 2):
        raise UdaError(
            f"Give the labelled images, then the unlabelled: uda {command} SOURCE TARGET. With no "
            f"labelled images, name the classes: uda {command} TARGET dataset.classes=[a,b]"
        )
    *sources, target = map(literal, paths)
    source = f"[{','.join(sources)}]" if len(sources) > 1 else next(iter(sources), "null")
    ready = [f"{key}={value}" for key, value in adapting_defaults(given).items()]
    train.run(rest, [*ready, f"dataset.source={source}", f"dataset.target={target}"], job)
