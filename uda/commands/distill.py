"""`uda distill`: short for `uda train` on a finished run's images, with that run as the teacher."""

from functools import partial, update_wrapper

from omegaconf import DictConfig, OmegaConf

from uda.commands import train
from uda.commands.processes.job import run_job
from uda.errors import UdaError
from uda.runs.config.compose import escaped, resolved
from uda.runs.teacher import with_teachers_data


def run(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith(("-", "images=", "backbone=")):
        raise UdaError("Give the run to learn from first: uda distill RUN")
    teacher, *rest = arguments
    rest = [f"dataset.target_further={one[7:]}" if one[:7] == "images=" else one for one in rest]
    given = [argument.partition("=")[0].lstrip("+") for argument in rest]
    train.run(
        [f"teacher={teacher}", *rest],
        ["experiment=distill"],
        update_wrapper(partial(_job, given), _job),
    )


def _job(given: list[str], config: DictConfig) -> float | None:
    return run_job(OmegaConf.create(escaped(with_teachers_data(resolved(config), given))))
