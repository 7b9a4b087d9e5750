"""A run folder's Slurm jobs, and which of them the queue still holds."""

import getpass
import subprocess
from pathlib import Path
from typing import Any

from spinbench.store.files import read_record, write_record
from spinbench.store.folder import RunFolder


def submitted_jobs(folder: RunFolder) -> dict[str, Any]:
    """By job id: its `name`, its `stages`, and for a chain its `root`."""
    return dict((read_record(folder.path / "slurm" / "jobs.json") or {}).get("jobs", {}))


def note_jobs(folder: RunFolder, jobs: dict[str, Any]) -> None:
    write_record(folder.path / "slurm" / "jobs.json", {"jobs": jobs})


def job_log(folder: RunFolder, number: str) -> Path:
    return folder.path / "slurm" / f"{number}_0_log.out"


def live_jobs(jobs: dict[str, Any]) -> dict[str, Any]:
    """Asks `squeue`, since `sacct` is off at many sites. Raises OSError if it does not answer."""
    if not jobs:
        return {}
    command = ["squeue", "--all", "--noheader", "--user", getpass.getuser(), "--format", "%i %j"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise OSError(f"squeue failed: {answer.stderr.strip()}")
    queued = {tuple(line.split(maxsplit=1)) for line in answer.stdout.splitlines()}
    # By name too, as ids are used again, and a folder may have moved to another cluster.
    return {number: job for number, job in jobs.items() if (number, job["name"]) in queued}
