"""Running a request from start to end: on this machine, or on a cluster."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.errors import InputError
from spinbench.results.rows import Row
from spinbench.run.assignment import Assignment
from spinbench.run.capacity import usable_cores
from spinbench.run.device import choose_device, computing_on, named_device
from spinbench.run.forecast import Hardware, long_run_notice
from spinbench.run.local import Phase, in_turn, plan_phases, run_phases_here, run_phases_in_workers
from spinbench.run.machine import SlurmSettings, read_slurm_settings
from spinbench.run.placement import kept_on_the_cpu
from spinbench.run.plan import Stage, with_ancestors
from spinbench.run.progress import Progress
from spinbench.run.session import Session
from spinbench.run.slurm import Cluster, require_slurm
from spinbench.training.compiling import check_compiler, require_compile_cache

_log = logging.getLogger("spinbench")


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
    session: Session,
    resources: Resources,
    progress: bool = True,
    say: Callable[[str], None] = lambda _: None,
) -> list[Row]:
    """Run what is left of a session, and return its rows. A stage's failure ends up in them."""
    runners = {"local": _run_on_this_machine, "slurm": _run_on_slurm}
    if resources.executor not in runners:
        raise InputError(f"--executor: must be local or slurm, not {resources.executor!r}.")
    with session.running():
        runners[resources.executor](session, resources, progress, say)
        return session.rows()


def _run_on_this_machine(
    session: Session, resources: Resources, progress: bool, say: Callable[[str], None]
) -> None:
    require_compile_cache()
    devices, jobs = _local_devices(resources), resources.jobs
    if resources.compiled:
        with computing_on(devices[0]):
            check_compiler(devices[0])
    cores = usable_cores()
    on_gpu = devices[0].type != "cpu"
    _warn_if_long(session, Hardware(on_gpu, len(devices) if on_gpu else cores))
    session.prepare()
    goals = session.begin()
    session.forget_failures(goals)

    whole = Assignment(
        session.settled_request(),
        attempt=uuid.uuid4().hex,
        device=str(devices[0]),
        compiled=resources.compiled,
        threads=torch.get_num_threads(),
    )
    trains_here = (jobs or len(devices)) == 1
    if not trains_here:
        whole.require_portable("Several jobs or devices need worker processes")
    is_automatic = str(resources.device).strip() == "auto"
    on_cpu = kept_on_the_cpu(goals, session.catalog, devices[0], is_automatic)
    shares = [(devices, [goal for goal in goals if goal not in on_cpu])]
    if on_cpu:
        shares = [share for share in (([torch.device("cpu")], [*on_cpu]), *shares) if share[1]]
    phases: list[Phase] = []
    for own_devices, own_goals in shares:
        if jobs is None:
            phases += plan_phases(session, own_goals, whole, own_devices, cores)
        else:
            phases.append(Phase(own_goals, in_turn(whole, own_devices, jobs)))
    used = [device for own_devices, _ in shares for device in own_devices]
    say(f"Running {session.suite.path} on {_where(used, phases)} in {session.folder.path}")
    for benchmark, reason in {g.experiment.benchmark: why for g, why in on_cpu.items()}.items():
        say(f"{benchmark} runs on the CPU: {reason}.")
    with _observer(_outstanding(session, goals), progress) as observer:
        if trains_here:
            run_phases_here(session, phases, whole, observer)
        else:
            run_phases_in_workers(session, phases, observer)


def _local_devices(resources: Resources) -> list[torch.device]:
    names = [name.strip() for name in str(resources.device).split(",")]
    # Several devices are tried by their own workers, since a card may admit only one process.
    devices = [choose_device(names[0])] if len(names) == 1 else list(map(named_device, names))
    jobs = resources.jobs
    if jobs is not None and (not isinstance(jobs, int) or jobs < len(devices)):
        raise InputError(f"--jobs: must be at least {len(devices)}, one for each device.")
    if resources.machine:
        raise InputError("--machine: is for --executor slurm. Add that, or drop it.")
    return devices


def _where(devices: Sequence[torch.device], phases: Sequence[Phase]) -> str:
    names = ", ".join(map(str, devices))
    processes = max((len(phase.assignments) for phase in phases), default=1)
    return f"{names} with up to {processes} workers" if processes > 1 else names


def _run_on_slurm(
    session: Session, resources: Resources, progress: bool, say: Callable[[str], None]
) -> None:
    settings = read_slurm_settings(resources.machine)
    if resources.jobs is not None:
        if resources.jobs < 1:
            raise InputError("--jobs: must be at least 1.")
        settings = settings.model_copy(update={"max_jobs": resources.jobs})
    devices = _devices_of_a_job(resources.device, settings)
    require_slurm()
    on_gpu = devices != ["cpu"]
    units = settings.max_jobs * (len(devices) if on_gpu else settings.cpus)
    _warn_if_long(session, Hardware(on_gpu, units))
    session.prepare()
    goals = session.begin()
    assignment = Assignment(
        session.settled_request(),
        attempt=uuid.uuid4().hex,
        device=",".join(devices),
        compiled=resources.compiled,
        threads=settings.cpus,
        rechecks_data=True,
    )
    assignment.require_portable("Slurm runs the stages on its nodes")
    cluster, outstanding = Cluster(session, settings, assignment), _outstanding(session, goals)
    numbers = cluster.submit(goals)
    say(f"Submitted {len(numbers)} Slurm jobs for {session.folder.path}: {' '.join(numbers)}")
    with _observer(outstanding, progress) as observer:
        cluster.follow(goals, observer)


def _devices_of_a_job(device: str, settings: SlurmSettings) -> list[str]:
    """Never "auto": a job must not take a GPU that it was not given, nor quietly do without one."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError("--device: under Slurm it is auto, cpu or cuda. Slurm chooses the GPU.")
    if device == "cpu" or (device == "auto" and not settings.gpus):
        return ["cpu"]
    return [f"cuda:{index}" for index in range(max(1, settings.gpus))]


def _warn_if_long(session: Session, hardware: Hardware) -> None:
    """Call it before `prepare`, which may download for a long time."""
    if notice := long_run_notice(session, hardware):
        _log.warning(notice)


def _outstanding(session: Session, goals: Sequence[Stage]) -> list[Stage]:
    return with_ancestors(goals, skip=session.is_stored)


def _observer(
    stages: Sequence[Stage], shown: bool
) -> AbstractContextManager[Callable[[StageEvent], None]]:
    return Progress(stages) if shown else nullcontext(lambda _: None)
