"""A real Slurm of one node, on the loopback address. Its jobs run side by side, to save time."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from forked_ranks import fork_ranks
from support import arguments, assert_same_run, command

PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
SETTINGS = """\
ClusterName=one
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/socket,cred_expire=5
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""

pytestmark = pytest.mark.skipif(not shutil.which("slurmd", path=PATH), reason="no Slurm here")


def run(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def until(is_so, seconds=400):
    deadline = time.monotonic() + seconds
    while not is_so():
        logs = (
            [*Path().glob("*.out"), *Path().rglob("*.err")] if time.monotonic() > deadline else None
        )
        assert logs is None, "\n".join([run("squeue"), *(log.read_text() for log in logs)])
        time.sleep(0.5)


@pytest.fixture
def slurm(monkeypatch):
    with tempfile.TemporaryDirectory() as home, socket.socket() as one, socket.socket() as two:
        os.chmod(home, 0o755)
        Path(home, "spool").mkdir()
        ports = [own.bind(("127.0.0.1", 0)) or own.getsockname()[1] for own in (one, two)]
        one.close(), two.close()
        names = {"host": socket.gethostname().split(".")[0], "user": getpass.getuser()}
        Path(home, "slurm.conf").write_text(SETTINGS.format(home=home, ports=ports, **names))
        monkeypatch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        monkeypatch.setenv("PATH", PATH)
        run("mungekey", "-c", "-k", f"{home}/key")
        files = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed")]
        daemons = [subprocess.Popen(["munged", "-F", *files, f"--socket={home}/socket"])]
        try:
            until(Path(home, "socket").exists, 20)
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            until(lambda: run("sinfo", "-h", "-o", "%T") == "idle", 60)
            yield
        finally:
            run("scancel", "--signal=KILL", "--full", "--me")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


def submit(name, options, *words):
    lines = [f"#SBATCH {one}" for one in (f"-J {name}", "--time=30", "--requeue", *options)]
    line = shlex.join(["srun", sys.executable, "-m", "uda", *words, f"run_dir={name}"])
    Path(f"{name}.sh").write_text("\n".join(["#!/bin/sh", *lines, line, ""]))
    return run("sbatch", "--parsable", "--open-mode=append", f"{name}.sh")


def release_the_requeued():
    """Returns whether the queue is empty."""
    for job in run("squeue", "-h", "-t", "PD", "-o", "%A").split():
        run("scontrol", "update", f"jobid={job}", "StartTime=now", "TimeLimit=30")
    return not run("squeue", "-h")


def test_jobs_save_go_back_into_the_queue_and_end_as_unbroken_runs(slurm, domains, monkeypatch):
    args = arguments(domains)
    command(*args, "run_dir=whole")
    command(*args, "run_dir=whole_on_two", "trainer=ddp_cpu", before=fork_ranks)
    monkeypatch.setenv("TRIPWIRE", "HOLD loss/total 6")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    own = "partition=debug", "gpus_per_node=0", "mem_gb=2", "cpus_per_task=1"
    launch = "-m", "hydra/launcher=slurm", "seed=0,1", *(f"hydra.launcher.{one}" for one in own)
    sweep = subprocess.Popen([sys.executable, "-m", "uda", *args, *launch])
    try:
        submit("by_hand", ["--signal=SIGUSR1@90"], *args, "dataset.num_workers=1")
        submit("on_two", ["--signal=SIGUSR2@90", "-n 2"], *args)
        requeued = submit("requeued", [], *args)
        until(lambda: len(list(Path().glob("held-*"))) == 4)
        assert "uda_custom" in run("squeue", "-h", "-o", "%j").split()
        for job in (file.name.removeprefix("held-") for file in Path().glob("held-*")):
            if job == requeued:
                run("scontrol", "requeue", job)
            else:  # The limit is then near enough for Slurm to give its notice.
                used = run("squeue", "-h", "-j", job, "-o", "%M").split(":")[0]
                run("scontrol", "update", f"jobid={job}", f"TimeLimit={int(used) + 2}")
        until(release_the_requeued)
        assert sweep.wait(120) == 0
    finally:
        sweep.kill()
    (swept,) = Path("runs").glob("*seed0*")
    for folder in ("by_hand", "requeued", swept):
        assert_same_run("whole", folder)
    assert_same_run("whole_on_two", "on_two")
    logs = [log.read_text() for log in (*Path().glob("*.out"), *Path("runs").rglob("*_log.err"))]
    assert sum("Saved at step 6" in log and "Resuming" in log for log in logs) == 4
    assert len(list(Path("runs").glob("*/result.json"))) == 2
