"""A real one-node Slurm, in a network namespace of its own in which only loopback is up."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.processes import wait_for
from support.programs import lacking, program

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=work Nodes={host} Default=YES State=UP
"""


@dataclass(frozen=True)
class Slurm:
    prefix: list[str]
    """Put before a command, to run it where this Slurm is."""

    def __call__(self, *command):
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True).stdout


@contextmanager
def running_slurm():
    daemons = [program(name) for name in ("munged", "slurmctld", "slurmd")]
    isolate = [program("unshare"), "--net"]
    if os.geteuid() or subprocess.run([*isolate, "true"], capture_output=True).returncode:
        lacking("root, and network namespaces")
    ip = program("ip")
    with ExitStack() as stack:
        # Not pytest's folder, whose path is too long for a socket.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        log = stack.enter_context((home / "log").open("w"))

        def keep(*command):
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=home)
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)
            return process

        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home, host=host))
        (home / "key").write_bytes(os.urandom(128))
        up = f"{ip} link set lo up && {ip} address add 127.0.0.2/8 dev lo && touch ready"
        holder = keep(*isolate, "sh", "-c", f"{up} && exec sleep infinity")
        wait_for((home / "ready").exists, 20)
        enter = [program("nsenter"), f"--net=/proc/{holder.pid}/ns/net"]
        slurm = Slurm([*enter, "env", f"SLURM_CONF={home}/slurm.conf"])

        files = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed")]
        keep(*slurm.prefix, daemons[0], "-F", "--force", f"--socket={home}/munge.socket", *files)
        wait_for((home / "munge.socket").exists, 20)
        for daemon in daemons[1:]:
            keep(*slurm.prefix, daemon, "-D")
        wait_for(lambda: "idle" in slurm("sinfo", "--noheader"), 60)
        try:
            yield slurm
        finally:
            slurm("scancel", "--partition=work")
            wait_for(lambda: not slurm("squeue", "--noheader"), 90)
