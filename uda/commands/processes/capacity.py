"""How many jobs of a sweep this machine has room for."""

from contextlib import suppress
from pathlib import Path

import psutil

# A job's libraries, backbone and head, and for each image the features and their working copies.
JOB_BYTES, IMAGE_BYTES = 2_000_000_000, 40_000


def usable_cores() -> int:
    """Torch heeds OMP_NUM_THREADS, and joblib a container's limit."""
    import joblib
    import torch

    return min(torch.get_num_threads(), joblib.cpu_count())


def free_memory(system: Path = Path("/")) -> int:
    """In bytes, within the limit that a container or a Slurm job has on Linux."""
    free, groups = psutil.virtual_memory().available, system / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            for group in (own, *own.parents):
                for file in (f"{group}/memory.max", f"memory/{group}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # No such file, or no limit.
                        free = min(free, int((groups / file).read_text()))
    return free
