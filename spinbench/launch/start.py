"""Running a request from start to end: in this process, in workers, or on a cluster."""

import uuid
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from spinbench.errors import InputError
from spinbench.execution.allocator import keeping_freed_memory
from spinbench.execution.device import Runtime, choose_device
from spinbench.execution.executor import Executor
from spinbench.execution.plan import with_ancestors
from spinbench.execution.session import Session
from spinbench.launch.assignment import Assignment
from spinbench.launch.machine import read_slurm_settings
from spinbench.launch.pool import Pool
from spinbench.launch.progress import Progress
from spinbench.launch.slurm import Cluster, require_slurm
from spinbench.result_tables.rows import Row
from spinbench.training.step import check_compiler


@dataclass(frozen=True)
class Resources:
    """Where to run. Nothing here enters a key."""

    device: str = "auto"
    jobs: int | None = None
    compiled: bool = False
    executor: str = "local"
    machine: str | Path | None = None


def launch(
    session: Session,
    resources: Resources,
    progress: bool = True,
    say: Callable[[str], None] = lambda _: None,
) -> list[Row]:
    """A stage's failure ends up in its rows."""
    runners = {"local": _run_here, "slurm": _run_on_slurm}
    if resources.executor not in runners:
        raise InputError(f"--executor: must be local or slurm, not {resources.executor!r}.")
    runners[resources.executor](session, resources, progress, say)
    return session.rows()


def _run_here(
    session: Session, resources: Resources, progress: bool, say: Callable[[str], None]
) -> None:
    devices = [choose_device(name.strip()) for name in str(resources.device).split(",")]
    jobs = len(devices) if resources.jobs is None else resources.jobs
    if not isinstance(jobs, int) or jobs < len(devices):
        raise InputError(f"--jobs: must be at least {len(devices)}, one for each device.")
    if resources.machine:
        raise InputError("--machine: is for --executor slurm. Add that, or drop it.")
    if resources.compiled:
        check_compiler(devices[0])
    session.warn_if_slow(devices[0])
    session.prepare()
    goals, attempt = session.begin(), uuid.uuid4().hex
    session.forget_failures(goals)
    where = ", ".join(map(str, devices)) + f" with {jobs} workers" * (jobs > 1)
    say(f"Running {session.suite.path} on {where} in {session.folder.path}")

    outstanding = with_ancestors(goals, skip=session.is_stored)
    with Progress(outstanding) if progress else nullcontext(lambda _: None) as observer:
        if jobs == 1:
            runtime = Runtime(devices[0], resources.compiled)
            with keeping_freed_memory():
                Executor(session, runtime, attempt, observer).run(goals)
            return
        request, threads = session.settled_request(), max(1, torch.get_num_threads() // jobs)
        assignments = [
            Assignment(
                request, attempt, str(devices[n % len(devices)]), resources.compiled, threads
            )
            for n in range(jobs)
        ]
        Pool(session, assignments, observer).run(goals)


def _run_on_slurm(
    session: Session, resources: Resources, progress: bool, say: Callable[[str], None]
) -> None:
    settings = read_slurm_settings(resources.machine)
    if resources.jobs is not None:
        if resources.jobs < 1:
            raise InputError("--jobs: must be at least 1.")
        settings = settings.model_copy(update={"max_jobs": resources.jobs})
    if resources.device not in ("auto", "cpu", "cuda"):
        raise InputError("--device: under Slurm it is auto, cpu or cuda. Slurm chooses the GPU.")
    require_slurm()
    session.prepare()
    goals = session.begin()
    # Never "auto": a job must not take a GPU that it was not given, nor quietly do without one.
    device = {"auto": "cuda" if settings.gpus else "cpu"}.get(resources.device, resources.device)
    request, attempt = session.settled_request(), uuid.uuid4().hex
    assignment = Assignment(request, attempt, device, resources.compiled, settings.cpus, True)
    cluster = Cluster(session, settings, assignment)
    outstanding = with_ancestors(goals, skip=session.is_stored)
    numbers = cluster.submit(goals)
    say(f"Submitted {len(numbers)} Slurm jobs for {session.folder.path}: {' '.join(numbers)}")
    with Progress(outstanding) if progress else nullcontext(lambda _: None) as observer:
        cluster.follow(goals, observer)
