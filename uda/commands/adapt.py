"""`uda adapt`: short for `uda train` on the user's own images, with a report."""

import os
import re

from uda.commands import train
from uda.commands.job import run_job
from uda.commands.overrides import VALUE_FLAGS, literal
from uda.errors import UdaError


def run(arguments: list[str], command: str = "adapt", job: train.Job = run_job) -> None:
    paths, rest = [], []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_setting = re.match(r"-|[+~]*[\w./@]+=", argument) and not os.path.lexists(argument)
        if is_setting or previous in VALUE_FLAGS:
            rest.append(argument)
        else:
            paths.append(argument)
    if len(paths) < 2:
        raise UdaError(
            f"Give the labelled images, then the unlabelled: uda {command} SOURCE TARGET"
        )
    *sources, target = map(literal, paths)
    source = f"[{','.join(sources)}]" if len(sources) > 1 else sources[0]
    given = {argument.partition("=")[0] for argument in rest}
    defaults = {"experiment": "quick", "dataset": "custom", "report": "true"}
    rest += [f"{key}={value}" for key, value in defaults.items() if key not in given]
    train.run(rest, [f"dataset.source={source}", f"dataset.target={target}"], job)
