"""Compiling a backbone for its training steps, and replaying those as CUDA graphs."""

import shutil
import sysconfig
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from uda.messages import log
from uda.methods import Method

MIN_STEPS = 5000  # Compiling takes about as long as it saves over this many.
MIN_GPU_BYTES = 32e9  # The graphs keep their memory, so an epoch's pass needs its own beside it.


class Compilation(Callback):
    """Unless it is `asked` for, only where it is known to pay and to work.

    A GPU runs a ResNet's kernels faster than Python launches them, and a graph is one launch.
    """

    def __init__(self, asked: bool) -> None:
        self.asked, self._replays, self._until_the_end = asked, False, ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        # A replay overwrites the last one's gradients, so they cannot accumulate.
        can_replay = (
            pl_module.device.type == "cuda"
            and trainer.world_size == trainer.accumulate_grad_batches == 1
            and type(pl_module).is_shipped()
            and pl_module.suits_cuda_graphs
        )
        if not (self.asked or can_replay and _pays(pl_module)):
            return
        log.info(
            "Compiling the backbone, which takes a minute or two; trainer.compile=false does not."
        )
        self._replays = can_replay
        pl_module.backbone.network.compile(
            mode="reduce-overhead" if can_replay else None, dynamic=False
        )
        self._until_the_end.callback(torch.compiler.reset)  # Frees the graphs' memory.
        if not self.asked:  # What cannot be compiled runs as it is.
            self._until_the_end.enter_context(torch._dynamo.config.patch(suppress_errors=True))

    def on_train_batch_start(self, *_: Any) -> None:
        if self._replays:
            torch.compiler.cudagraph_mark_step_begin()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._replays:
            pl_module.zero_grad()  # The gradients lie in the graphs' memory.
        self._until_the_end.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)


def _pays(method: Method) -> bool:
    """Triton builds its launchers with a C compiler, against Python's headers."""
    gpu = torch.cuda.get_device_properties(method.device)
    return bool(
        method.trainer.max_steps - method.global_step >= MIN_STEPS
        and method.backbone.origin["library"] == "torchvision"
        and not (method.backbone.frozen or method.backbone.adapter_rank)
        and "target_labelled" not in method.data.splits  # Their pass would compile a second time.
        and gpu.major >= 8
        and gpu.total_memory >= MIN_GPU_BYTES
        and find_spec("triton")
        and shutil.which("gcc")
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    )
