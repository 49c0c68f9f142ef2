"""How Lightning learns of the other processes of a run."""

import signal

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from uda.runs.devices import Placement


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


def cluster_environment(placement: Placement) -> ClusterEnvironment:
    if placement.launcher == "srun":
        return SlurmTask()
    return TorchElasticEnvironment() if placement.launcher else LightningEnvironment()
