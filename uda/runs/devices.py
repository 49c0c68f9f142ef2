"""Which process this is among those of a run, and on what it computes."""

import os
import signal
from dataclasses import dataclass, replace

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from uda.errors import UdaError
from uda.runs.config.settings import TrainerSettings
from uda.runs.hardware import can_use


class SlurmTask(SLURMEnvironment):
    """Each task as a node with one device, however Slurm has spread the tasks and their GPUs."""

    def __init__(self) -> None:  # Lightning's refuses `srun -n`, wanting --ntasks-per-node.
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """They come from Slurm itself."""


@dataclass(frozen=True)
class Placement:
    """`devices` are those of this node. `launched` says that each has its process already."""

    accelerator: str
    devices: list[int]
    nodes: int
    environment: ClusterEnvironment
    launched: bool

    @property
    def processes(self) -> int:
        return len(self.devices) * self.nodes

    @property
    def is_first(self) -> bool:
        return not self.launched or self.environment.global_rank() == 0

    @property
    def device(self) -> torch.device:
        if self.accelerator != "cuda":
            return torch.device(self.accelerator)
        return torch.device("cuda", self.devices[self.environment.local_rank() * self.launched])


def place(trainer: TrainerSettings) -> Placement:
    """Under torchrun or srun, the launcher's process counts replace the settings'."""
    if trainer.accelerator == "mps":
        if not torch.backends.mps.is_available():
            raise UdaError(
                "trainer.accelerator=mps, but torch finds no Apple GPU. Use trainer=cpu."
            )
        return Placement("mps", [0], 1, LightningEnvironment(), launched=False)
    gpus = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    if trainer.accelerator in ("gpu", "cuda") and not gpus:
        raise UdaError("No CUDA GPU is visible. Use trainer=cpu, or trainer=ddp_cpu.")
    environment: ClusterEnvironment = LightningEnvironment()
    wanted = trainer.devices
    count = len(wanted) if isinstance(wanted, list) else gpus or 1 if wanted == "auto" else wanted
    nodes, launched = trainer.num_nodes, True
    if TorchElasticEnvironment.detect():
        environment, count = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = environment.world_size() // count
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        environment = SlurmTask()
        if gpus == 1 and int(os.environ.get("SLURM_NNODES", 1)) < environment.world_size():
            # With --gpus-per-task a task sees its own GPU alone, and NCCL crashes on reaching for
            # its neighbour's. These leave it the network.
            os.environ.setdefault("NCCL_P2P_DISABLE", "1")
            os.environ.setdefault("NCCL_SHM_DISABLE", "1")
        own = int(os.environ["SLURM_LOCALID"]) if gpus > 1 else 0
        wanted, count, nodes = [own], 1, environment.world_size()
    elif nodes > 1:
        raise UdaError(f"trainer.num_nodes={nodes} needs torchrun or Slurm to start the nodes.")
    else:
        launched = False
    devices = wanted if isinstance(wanted, list) and len(wanted) == count else list(range(count))
    if gpus and max(devices) >= gpus:
        raise UdaError(f"trainer.devices={wanted}, but only {gpus} GPUs are visible.")
    placement = Placement("cuda" if gpus else "cpu", devices, nodes, environment, launched)
    if gpus and (launched or count == 1):
        # Ranks must not choose apart, so only a lone process may fall back.
        is_optional = trainer.accelerator == "auto" and placement.processes == 1
        if not can_use(placement.device, is_optional):
            return replace(placement, accelerator="cpu", devices=[0])
    return placement
