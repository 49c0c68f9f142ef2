"""Ranks that are forked from their parent, which spares each of them ten seconds of imports.

They are real processes that run the real worker. Tests of how ranks start and end do without this.
"""

import multiprocessing
import os
import signal
from pathlib import Path
from types import SimpleNamespace

from lightning.pytorch.utilities import rank_zero_only

from uda.commands.processes import ranks, worker
from uda.signals import STOP_SIGNALS


def fork_ranks():
    """For the `before` of a command."""
    ranks.subprocess = SimpleNamespace(Popen=_Rank, PIPE=None)


class _Rank:
    def __init__(self, command, env, stdin):
        self.process = multiprocessing.get_context("fork").Process(
            target=_work, args=(Path(command[-1]), env)
        )
        self.process.start()
        self.kill, self.communicate = self.process.kill, self.process.join

    def poll(self):
        return self.process.exitcode

    returncode = property(poll)


def _work(mailbox, environment):
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.environ.update(environment)
    # Lightning reads the rank when it is imported, which was before the fork.
    rank_zero_only.rank = int(environment["RANK"])
    worker._work(mailbox)
