"""Running a request from start to end: on this machine, or on a cluster."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from spinbench.errors import InputError
from spinbench.reporting.rows import Row
from spinbench.runner.device import choose_device, computing_on, named_device
from spinbench.runner.executor import Assignment, Observer
from spinbench.runner.forecast import Hardware, long_run_notice
from spinbench.runner.hardware import run_phases, usable_cores, why_on_the_cpu
from spinbench.runner.plan import Stage, with_ancestors
from spinbench.runner.progress import Progress
from spinbench.runner.session import Request, Session
from spinbench.runner.slurm import Cluster, read_slurm_settings, require_slurm
from spinbench.training.compiling import check_compiler, require_compile_cache

_log = logging.getLogger("spinbench")
Say = Callable[[str], None]


@dataclass(frozen=True)
class Resources:
    """The hardware that a command asks to run on. Nothing here enters a key."""

    device: str = "auto"
    jobs: int | None = None
    compiled: bool | None = None
    """None compiles the stages that repay it."""
    executor: str = "local"
    machine: str | Path | None = None


def launch(
    session: Session, resources: Resources, progress: bool = True, say: Say = lambda _: None
) -> list[Row]:
    """Run what is left of a session, and return its rows. A stage's failure ends up in them."""
    runners = {"local": _run_on_this_machine, "slurm": _run_on_slurm}
    if resources.executor not in runners:
        raise InputError(f"--executor: must be local or slurm, not {resources.executor!r}.")
    if resources.jobs is not None and resources.jobs < 1:
        raise InputError("--jobs: must be at least 1.")
    with session.running():
        runners[resources.executor](session, resources, progress, say)
        return session.rows()


def _run_on_this_machine(session: Session, resources: Resources, progress: bool, say: Say) -> None:
    names, jobs = [name.strip() for name in resources.device.split(",")], resources.jobs
    # Several devices are tried by their own workers, since a card may admit only one process.
    devices = [choose_device(names[0])] if len(names) == 1 else list(map(named_device, names))
    if jobs is not None and jobs < len(devices):
        raise InputError(f"--jobs: must be at least {len(devices)}, one for each device.")
    if resources.machine:
        raise InputError("--machine: is for --executor slurm. Add that, or drop it.")
    require_compile_cache()
    if resources.compiled:
        with computing_on(devices[0]):
            check_compiler(devices[0])
    cores, on_gpu = usable_cores(), devices[0].type != "cpu"
    goals, request = _begin(session, Hardware(on_gpu, len(devices) if on_gpu else cores))
    session.forget_failures(goals)
    here = (jobs or len(devices)) == 1
    if not here:
        request.require_portable()
    threads = torch.get_num_threads()
    whole = Assignment(request, uuid.uuid4().hex, str(devices[0]), resources.compiled, threads)
    why = {goal: why_on_the_cpu(session, goal, devices[0], names == ["auto"]) for goal in goals}
    say(f"Running {session.suite.path} on {', '.join(map(str, devices))} in {session.folder.path}")
    for benchmark, reason in {g.experiment.benchmark: r for g, r in why.items() if r}.items():
        say(f"{benchmark} runs on the CPU: {reason}.")
    with _observer(session, goals, progress) as observer:
        run = partial(run_phases, session, cores=cores, jobs=jobs, here=here, say=say)
        run([g for g in goals if why[g]], whole, observer, devices=[torch.device("cpu")])
        run([g for g in goals if not why[g]], whole, observer, devices=devices)


def _run_on_slurm(session: Session, resources: Resources, progress: bool, say: Say) -> None:
    settings = read_slurm_settings(resources.machine)
    settings = settings.model_copy(update={"max_jobs": resources.jobs or settings.max_jobs})
    if resources.device not in ("auto", "cpu", "cuda"):
        raise InputError("--device: under Slurm it is auto, cpu or cuda. Slurm chooses the GPU.")
    # Never "auto": a job must not take a GPU that it was not given, nor quietly do without one.
    gpus = {"cpu": 0, "auto": settings.gpus, "cuda": max(1, settings.gpus)}[resources.device]
    devices = ",".join(f"cuda:{index}" for index in range(gpus)) or "cpu"
    require_slurm()
    hardware = Hardware(gpus > 0, settings.max_jobs * (gpus or settings.cpus))
    goals, request = _begin(session, hardware)
    request.require_portable()
    assignment = Assignment(request, uuid.uuid4().hex, devices, resources.compiled, settings.cpus)
    cluster, following = Cluster(session, settings, assignment), _observer(session, goals, progress)
    numbers = cluster.submit(goals)
    say(f"Submitted {len(numbers)} Slurm jobs for {session.folder.path}: {' '.join(numbers)}")
    with following as observer:
        cluster.follow(goals, observer)


def _begin(session: Session, hardware: Hardware) -> tuple[list[Stage], Request]:
    """The stages to bring about, and the request from which other processes plan them."""
    # Before `prepare`, which may download for a long time.
    if notice := long_run_notice(session, hardware):
        _log.warning(notice)
    session.prepare()
    return session.begin(), session.settled_request()


def _observer(
    session: Session, goals: Sequence[Stage], shown: bool
) -> AbstractContextManager[Observer]:
    outstanding = with_ancestors(goals, skip=session.is_stored)
    return Progress(outstanding) if shown else nullcontext(lambda _: None)
