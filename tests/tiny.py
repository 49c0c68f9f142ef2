"""Backbones for tests. `TRIPWIRE="SIGNAL name step"` signals the run as it logs that value.

In place of a signal, `HOLD` waits there for one from Slurm, unless the job has been requeued.
"""

import os
import signal
import time
from pathlib import Path

from torch import nn

from uda.methods import Method


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Dropout(0.1)
        )
        if tripwire := os.environ.get("TRIPWIRE"):
            _arm(*tripwire.split())


class Plain(nn.Sequential):
    """No batch norm and no dropout."""

    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 3, 2), nn.Tanh(), nn.Flatten())


class Normed(nn.Sequential):
    """Batch norm, and no dropout, whose masks compiling would change."""

    def __init__(self):
        layers = nn.Conv2d(3, 8, 3, 2, bias=False), nn.BatchNorm2d(8), nn.Tanh(), nn.Flatten()
        super().__init__(*layers)

    def forward(self, images):  # Some releases of torch compile nothing of a plain Sequential.
        return super().forward(images)


class Mixer(nn.Sequential):
    """Matrix products over rows of pixels, as a transformer has them."""

    def __init__(self):
        layers = nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 32), nn.Flatten()
        super().__init__(nn.Flatten(2), *layers)
        if tripwire := os.environ.get("TRIPWIRE"):
            _arm(*tripwire.split())


class Counting(Plain):
    """Notes how many images each process embeds, apart from the blank one that measures it."""

    def forward(self, images):
        with open(f"embedded-{os.getpid()}", "a") as file:
            file.write("." * len(images) * bool(images.any()))
        return super().forward(images)


class Quarters(nn.Sequential):
    """The mean colour of each quarter: no weights, and so the same wherever it is built."""

    def __init__(self):
        super().__init__(nn.AdaptiveAvgPool2d(2), nn.Flatten())


class Bands(nn.Sequential):
    """Another such backbone, to give a second opinion."""

    def __init__(self):
        super().__init__(nn.Tanh(), nn.AdaptiveAvgPool2d((4, 2)), nn.Flatten())


def _arm(signal_name, logged, at_step):
    report, number = Method.report, getattr(signal, signal_name, None)

    def tripping(self, values, step):
        report(self, values, step)
        is_last_rank = self.global_rank == self.trainer.world_size - 1
        if not (logged in values and step == int(at_step)):
            return
        if signal_name == "HOLD" and "SLURM_RESTART_COUNT" not in os.environ and not self.seed:
            Path(f"held-{os.environ['SLURM_JOB_ID']}").touch()
            while not any(getattr(one, "_signal", 0) for one in self.trainer.callbacks):
                time.sleep(0.1)
        if number and is_last_rank:
            if number == signal.SIGKILL and self.trainer.world_size > 1:
                os.kill(os.getppid(), number)
            os.kill(os.getpid(), number)

    Method.report = tripping
