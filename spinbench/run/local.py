"""Dividing one machine between the stages of a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.run.assignment import Assignment
from spinbench.run.capacity import data_in_memory, processes_per_device
from spinbench.run.models import ModelSizes
from spinbench.run.plan import Stage
from spinbench.run.pool import Pool
from spinbench.run.runner import StageRunner
from spinbench.run.session import Session


@dataclass(frozen=True)
class Phase:
    """Goals that run side by side, and an assignment for each process that may work on them."""

    goals: Sequence[Stage]
    assignments: Sequence[Assignment]


def in_turn(whole: Assignment, devices: Sequence[torch.device], count: int) -> list[Assignment]:
    """Assignments for `count` processes, which take the devices in turn and divide the threads."""
    threads = max(1, whole.threads // count)
    return [
        replace(whole, device=str(devices[number % len(devices)]), threads=threads)
        for number in range(count)
    ]


def plan_phases(
    session: Session,
    goals: Sequence[Stage],
    whole: Assignment,
    devices: Sequence[torch.device],
    cores: int,
) -> list[Phase]:
    """Small models run a process to a core, and large ones a process to a device.

    No stage needs one of another model. So the two kinds run one after the other, and never
    compete for cores or memory.
    """
    one_each = in_turn(whole, devices, len(devices))
    if cores <= len(devices) or not whole.is_portable:
        return [Phase(goals, one_each)]
    sizes = ModelSizes(session.catalog)
    small = [goal for goal in goals if sizes.is_small(goal)]
    large = [goal for goal in goals if not sizes.is_small(goal)]
    phases = []
    if small:
        each = processes_per_device(devices, cores, data_in_memory(small, session.catalog))
        shared = in_turn(replace(whole, threads=1), devices, each * len(devices))
        phases.append(Phase(small, shared))
    if large:
        phases.append(Phase(large, one_each))
    return phases


def run_phases_here(
    session: Session,
    phases: Sequence[Phase],
    own: Assignment,
    observer: Callable[[StageEvent], None],
) -> None:
    """This process is the first of each phase's processes. It keeps the threads of `own`."""
    for phase in phases:
        runner = StageRunner(session, replace(own, device=phase.assignments[0].device), observer)
        Pool(session, phase.goals, observer).run_here(runner, helpers=phase.assignments[1:])


def run_phases_in_workers(
    session: Session, phases: Sequence[Phase], observer: Callable[[StageEvent], None]
) -> None:
    for phase in phases:
        Pool(session, phase.goals, observer).run_in_workers(phase.assignments)
