"""Which process this is, among those that a launcher has started for one run."""

import os
from typing import Literal

Launcher = Literal["torchrun", "srun"]
RANK_VARIABLES = {"torchrun": "RANK", "srun": "SLURM_PROCID"}


def launcher() -> Launcher | None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return "torchrun"
    return "srun" if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else None


def rank() -> int:
    return int(os.environ[RANK_VARIABLES[name]]) if (name := launcher()) else 0
