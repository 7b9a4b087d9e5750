"""A run folder's Slurm jobs, and which of them the queue still holds."""

import getpass
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from spinbench.store.folder import RunFolder
from spinbench.store.records import SubmittedJob


def job_log(folder: RunFolder, number: str) -> Path:
    return folder.path / "slurm" / f"{number}_0_log.out"


def live_jobs(jobs: Mapping[str, SubmittedJob]) -> dict[str, SubmittedJob]:
    """Asks `squeue`, since `sacct` is off at many sites. Raises OSError if it does not answer."""
    if not jobs:
        return {}
    command = ["squeue", "--all", "--noheader", "--user", getpass.getuser(), "--format", "%i %j"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise OSError(f"squeue failed: {answer.stderr.strip()}")
    queued = {tuple(line.split(maxsplit=1)) for line in answer.stdout.splitlines()}
    # By name too, as ids are used again, and a folder may have moved to another cluster.
    return {number: job for number, job in jobs.items() if (number, job.name) in queued}


def queued_stages(folder: RunFolder) -> list[str]:
    """The stages that jobs in the queue are to run. If it cannot be asked, those of every job."""
    jobs = folder.jobs()
    with suppress(OSError):
        jobs = live_jobs(jobs)
    return [name for job in jobs.values() for name in job.stages]
