"""One job on several local devices: a fresh process for each, and a parent that watches them.

Lightning would start the other ranks by running the command again, which in a sweep is the whole
sweep. These processes get the job's resolved settings, in the environment that torchrun would give.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from uda.errors import Stopped, UdaError
from uda.runs.run import Run
from uda.signals import STOP_SIGNALS, TIME_UP, on_stop_signals, pass_on
from uda.storage.atomic import write_atomically

# How long the first rank may take to close its files and W&B run after another has left.
GRACE_SECONDS = 20


def train_on_ranks(config: dict[str, Any], count: int) -> Run:
    folder, skipped = on_ranks({"train": config}, count)
    return Run(Path(folder), skipped)


def on_ranks(job: dict[str, Any], count: int) -> Any:
    """`job` is what `worker` takes. Returns what it answers."""
    with tempfile.TemporaryDirectory(prefix="uda-") as name:
        mailbox = Path(name)
        write_atomically(mailbox / "job.json", json.dumps(job))
        codes, received = _supervise(mailbox, count)
        if received:
            raise Stopped(received[0])
        if (mailbox / "error.json").exists():
            raise UdaError(json.loads((mailbox / "error.json").read_bytes()))
        if stops := [code - 128 for code in codes if code - 128 in (*STOP_SIGNALS, TIME_UP)]:
            raise Stopped(stops[0])
        if any(codes):
            raise UdaError(
                f"The ranks ended with exit codes {codes}. The same command resumes the run."
            )
        return json.loads((mailbox / "answer.json").read_bytes())


def _supervise(mailbox: Path, count: int) -> tuple[list[int], list[int]]:
    """The ranks' exit codes, and the stop signals that were passed on to them."""
    ranks: list[subprocess.Popen[bytes]] = []
    received: list[int] = []

    def forward(number: int) -> None:
        received.append(number)
        pass_on(number, [rank for rank in ranks if rank.returncode is None])

    with on_stop_signals(forward):
        try:
            command = [sys.executable, "-m", "uda.commands.processes.worker", str(mailbox)]
            for environment in _environments(count):
                if not received:
                    ranks.append(subprocess.Popen(command, env=environment, stdin=subprocess.PIPE))
            _wait_for(ranks)
        finally:
            for rank in ranks:
                rank.kill()
                rank.communicate()
    return [rank.returncode for rank in ranks], received


def _wait_for(ranks: list[subprocess.Popen[bytes]]) -> None:
    deadline = float("inf")
    while None in (codes := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        if any(codes):
            grace = GRACE_SECONDS if codes[0] is None else 0
            deadline = min(deadline, time.monotonic() + grace)
        time.sleep(0.05)


def _environments(count: int) -> list[dict[str, str]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"OMP_NUM_THREADS": max(1, torch.get_num_threads() // count), **os.environ}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "uda"}
    shared |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "GROUP_RANK": 0}
    return [
        {name: str(value) for name, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()}
        for rank in range(count)
    ]
