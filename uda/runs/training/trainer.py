"""The Lightning Trainer of a run."""

import logging
import math
import os
import re
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from uda.data import PairedDataModule
from uda.errors import UdaError
from uda.networks.backbones.engines import has_bf16
from uda.networks.backbones.sync_batch_norm import SynchronisedBackbone
from uda.runs.config.groups import TrainerSettings
from uda.runs.devices import Placement
from uda.storage.checkpoints import read_checkpoint, write_tensors


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_tensors(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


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


def build_trainer(
    chosen: TrainerSettings,
    placement: Placement,
    data: PairedDataModule,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    *,
    precision: str = "32-true",
    trains_backbone: bool = True,
    is_manual: bool = False,
    folder: Path = Path(),
) -> Trainer:
    """`is_manual` says that the method steps its own optimisers. `folder` is the run's."""
    further = {name: value for name, value in chosen.further.items() if name != "max_time"}
    steps_per_epoch = data.steps_within(
        further.get("limit_train_batches", 1.0), further.get("accumulate_grad_batches", 1)
    )
    distributed, on_gpu = placement.processes > 1, placement.accelerator == "cuda"
    arguments: dict[str, Any] = {
        "accelerator": placement.accelerator,
        "devices": placement.devices if on_gpu else len(placement.devices),
        "num_nodes": placement.nodes,
        "strategy": _ddp(on_gpu, is_manual) if distributed else "auto",
        "sync_batchnorm": distributed and on_gpu and trains_backbone,
        "precision": precision,
        "benchmark": (on_gpu and not chosen.further.get("deterministic")) or None,
        "max_steps": chosen.max_steps or (chosen.max_epochs or 0) * steps_per_epoch,
        "max_epochs": -1,
        "log_every_n_steps": chosen.log_every_n_steps,
        "default_root_dir": folder,
        "limit_val_batches": 0,  # `Evaluation` scores each epoch.
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    ours: dict[str, list[Any]] = {
        "callbacks": list(callbacks),
        "logger": list(loggers),
        "plugins": [cluster_environment(placement), AtomicCheckpointIO()],
    }
    try:
        arguments |= {name: _built(value) for name, value in further.items()}
        if arguments.pop("sync_batchnorm"):
            ours["plugins"].append(SynchronisedBackbone())
        for name, items in ours.items():  # The user's come first: a checkpoint is saved last.
            theirs = arguments.get(name, False)
            theirs = theirs if isinstance(theirs, list) else [theirs]
            arguments[name] = [item for item in theirs if not isinstance(item, bool)] + items
        _keep_checkpoints_in(folder, arguments)
        return Trainer(**arguments)
    except (MisconfigurationException, InstantiationException, TypeError, ValueError) as error:
        given = ", ".join(f"trainer.{name}" for name in chosen.further) or "trainer"
        raise UdaError(f"Lightning refuses {given}: {' '.join(str(error).split())}") from error


def _keep_checkpoints_in(folder: Path, arguments: dict[str, Any]) -> None:
    """Lightning's own lie apart from last.ckpt, and no target label may choose or stop them."""
    callbacks = arguments["callbacks"]
    if arguments["enable_checkpointing"] and not any(isinstance(c, Checkpoint) for c in callbacks):
        callbacks.append(ModelCheckpoint())
    for callback in callbacks:
        arguments["enable_checkpointing"] |= isinstance(callback, Checkpoint)
        if isinstance(callback, ModelCheckpoint):
            callback.dirpath = callback.dirpath or os.path.abspath(folder / "checkpoints/kept")
        if (score := getattr(callback, "monitor", None)) and re.match("target_.*accuracy", score):
            raise UdaError(
                f"{type(callback).__name__} watches {score}, and target labels only score. Set its "
                "monitor to cluster_ami, or to source_validation_accuracy with a hold-out."
            )


def time_limit(chosen: TrainerSettings) -> float:
    """`max_time` in seconds, in any of Lightning's forms."""
    try:
        limit = Timer(chosen.further.get("max_time")).time_remaining()
    except (MisconfigurationException, TypeError, AttributeError) as error:
        raise UdaError("trainer.max_time is written DD:HH:MM:SS, as in 00:01:30:00.") from error
    return math.inf if limit is None else limit


def automatic_precision(accelerator: str) -> str:
    """bf16 where the hardware has instructions for it; emulated, it is slower than float32."""
    if accelerator == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = accelerator == "cpu" and has_bf16()
    return "bf16-mixed" if native else "32-true"


def _ddp(on_gpu: bool, is_manual: bool) -> DDPStrategy:
    backend = "nccl" if on_gpu and dist.is_nccl_available() else "gloo"  # Windows has no NCCL.
    # Training does not read batch norm's statistics, and whole-domain passes broadcast them.
    return DDPStrategy(
        broadcast_buffers=False, process_group_backend=backend, find_unused_parameters=is_manual
    )


def _built(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_built, value))
    is_object = isinstance(value, dict) and "_target_" in value
    return instantiate(value, _convert_="all") if is_object else value


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Its tips and banners would bury the run's own few lines."""
    names = "lightning.pytorch", "lightning.pytorch.utilities.rank_zero", "lightning.fabric"
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*in eval mode")  # A frozen backbone is meant to be.
            warnings.filterwarnings("ignore", ".*`broadcast_buffers`")  # Older torch has no other.
            warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's use of torch, not ours.
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
