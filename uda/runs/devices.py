"""On what a run computes."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from uda.errors import UdaError
from uda.messages import log
from uda.ranks import Launcher, launcher
from uda.runs.config.groups import TrainerSettings

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Placement:
    """`devices` are those of this node. With a `launcher`, each has its process already."""

    accelerator: str
    devices: list[int]
    nodes: int = 1
    launcher: Launcher | None = None

    @property
    def processes(self) -> int:
        return len(self.devices) * self.nodes

    @property
    def needs_processes(self) -> bool:
        return self.processes > 1 and not self.launcher

    @property
    def device(self) -> "torch.device":
        import torch

        if self.accelerator != "cuda":
            return torch.device(self.accelerator)
        own = int(os.environ["LOCAL_RANK"]) if self.launcher == "torchrun" else 0
        return torch.device("cuda", self.devices[own])


def place(trainer: TrainerSettings) -> Placement:
    """Under torchrun or srun, the launcher's process counts replace the settings'."""
    import torch

    if trainer.accelerator == "mps":
        if not torch.backends.mps.is_available():
            raise UdaError(
                "trainer.accelerator=mps, but torch finds no Apple GPU. Use trainer=cpu."
            )
        return Placement("mps", [0])
    gpus = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    if trainer.accelerator in ("gpu", "cuda") and not gpus:
        raise UdaError("No CUDA GPU is visible. Use trainer=cpu, or trainer=ddp_cpu.")
    wanted = trainer.devices
    count = len(wanted) if isinstance(wanted, list) else gpus or 1 if wanted == "auto" else wanted
    nodes, started_by = trainer.num_nodes, launcher()
    if started_by == "torchrun":
        count = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // count
    elif started_by == "srun":  # Each task is taken for a node with one device.
        nodes = int(os.environ["SLURM_NTASKS"])
        if gpus == 1 and int(os.environ.get("SLURM_NNODES", 1)) < nodes:
            # With --gpus-per-task a task sees its own GPU alone, and NCCL crashes on reaching for
            # its neighbour's. These leave it the network.
            os.environ.setdefault("NCCL_P2P_DISABLE", "1")
            os.environ.setdefault("NCCL_SHM_DISABLE", "1")
        own = int(os.environ["SLURM_LOCALID"]) if gpus > 1 else 0
        wanted, count = [own], 1
    elif nodes > 1:
        raise UdaError(f"trainer.num_nodes={nodes} needs torchrun or Slurm to start the nodes.")
    devices = wanted if isinstance(wanted, list) and len(wanted) == count else list(range(count))
    if gpus and max(devices) >= gpus:
        raise UdaError(f"trainer.devices={wanted}, but only {gpus} GPUs are visible.")
    placement = Placement("cuda" if gpus else "cpu", devices, nodes, started_by)
    if gpus and (started_by or count == 1):
        # Ranks must not choose apart, so only a lone process may fall back.
        is_optional = trainer.accelerator == "auto" and placement.processes == 1
        if not can_use(placement.device, is_optional):
            return replace(placement, accelerator="cpu", devices=[0])
    return placement


def can_use(gpu: "torch.device | str", is_optional: bool) -> bool:
    """A GPU may be listed though its driver is too old, or torch has no kernels for it."""
    import torch

    try:
        torch.ones(1, device=gpu).add(1).item()
    except (RuntimeError, AssertionError) as error:
        problem = f"torch cannot use the GPU ({str(error).strip().splitlines()[0][:160]})"
        if not is_optional:
            raise UdaError(
                f"{problem}. Install a torch that suits it and its driver, or choose the CPU."
            ) from error
        log.warning(f"{problem}, so the CPU is used.")
        return False
    return True
