"""Dividing one machine's cores, memory and devices between the stages of a run."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import joblib
import numpy as np
import torch

from spinbench.data.catalog import Catalog
from spinbench.errors import counted
from spinbench.runner.executor import Assignment, Observer
from spinbench.runner.models import is_small
from spinbench.runner.plan import Stage
from spinbench.runner.pool import Pool
from spinbench.runner.session import Session
from spinbench.training.memory import group_limits

# In the forward pass of one batch. A compiled CPU step of this size takes about as long as Python
# needs to issue an uncompiled step's kernels. `make gpu` times steps on either side of it.
MOST_OPERATIONS_FOR_THE_CPU = 10_000_000
# Further processes on one GPU would mostly wait for their turn on it.
_MOST_PROCESSES_ON_A_GPU = 4
# Python with torch and a small model. CUDA's libraries add as much again, on the host and the card.
_PROCESS_BYTES = 2**30
# Reading a split, and converting it, holds more than the one copy that stays.
_COPIES_OF_THE_DATA = 3
# Where Linux does not say how much memory is free.
_ASSUMED_FREE_BYTES = 4 * 2**30
_MEMORY_LISTING = Path("/proc/meminfo")


def run_phases(
    session: Session,
    goals: Sequence[Stage],
    whole: Assignment,
    observer: Observer,
    *,
    devices: Sequence[torch.device],
    cores: int,
    jobs: int | None = None,
    here: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> None:
    """Unless `jobs` says, small models run a process to a core, and large ones one to a device.

    No stage needs one of another model. So the two kinds run one after the other, and never
    compete for cores or memory. `here` lets this process train too.
    """

    def run(own_goals: Sequence[Stage], processes: int, threads: int) -> None:
        assignments = [
            replace(whole, device=str(device), threads=max(1, threads // processes))
            for device in islice(cycle(devices), processes)
        ]
        if processes > 1:
            say(f"Sharing {counted(len(own_goals), 'row')} among up to {processes} workers.")
        Pool(session, own_goals, observer).run(assignments, here)

    if whole.compiled is None and devices[0].type == "cuda" and not whole.request.is_portable:
        # Only a worker could go on after a failed capture, and it could not load these plugins.
        whole = replace(whole, compiled=False)
    small: dict[Stage, None] = {}
    if jobs is None and cores > len(devices) and whole.request.is_portable:
        small = dict.fromkeys(goal for goal in goals if is_small(session.operations(goal)))
    if small:
        each = _processes_per_device(devices, cores, _data_in_memory([*small], session.catalog))
        run([*small], each * len(devices), threads=1)
    if others := [goal for goal in goals if goal not in small]:
        run(others, jobs or len(devices), whole.threads)


def why_on_the_cpu(session: Session, goal: Stage, device: torch.device, is_automatic: bool) -> str:
    """Empty if the goal may use this device. All the rows of a benchmark get the same answer."""
    if device.type == "cpu":
        return ""
    train = session.catalog.get(goal.splits["train"])
    if device.type == "mps" and np.float64 in (train.inputs.dtype, train.targets.dtype):
        return "its data need float64, which mps lacks"
    rows = min(goal.experiment.settings.dense.batch_size, len(train.inputs))
    operations = session.operations(goal) if is_automatic else None
    if operations is not None and rows * operations <= MOST_OPERATIONS_FOR_THE_CPU:
        return f"its steps are too small to gain from {device}"
    return ""


def usable_cores() -> int:
    """torch's thread count follows OMP_NUM_THREADS, and joblib's CPU affinity and CPU quotas."""
    return min(torch.get_num_threads(), int(joblib.cpu_count()))


def _processes_per_device(devices: Sequence[torch.device], cores: int, data_bytes: int) -> int:
    """How many one-thread processes may train small models on each device. At least one."""
    process_bytes = _PROCESS_BYTES + _COPIES_OF_THE_DATA * data_bytes
    limits = [cores // len(devices)]
    if any(device.type != "cpu" for device in devices):
        process_bytes += _PROCESS_BYTES
        limits.append(_MOST_PROCESSES_ON_A_GPU)
    limits.append(free_memory() // process_bytes // len(devices))
    for device in devices:
        if device.type == "cuda":
            card_bytes = torch.cuda.get_device_properties(device).total_memory
            # Half of the card is left to whatever else uses it.
            limits.append(card_bytes // 2 // (_PROCESS_BYTES + data_bytes))
        elif device.type == "mps":
            limits.append(1)
    return max(1, min(limits))


def _data_in_memory(stages: Sequence[Stage], catalog: Catalog) -> int:
    """The bytes of data that a process holds once it has run all of these stages."""
    splits = map(catalog.get, {ref for stage in stages for ref in stage.splits.values()})
    arrays = [array for split in splits for array in (split.inputs, split.targets)]
    return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


def free_memory() -> int:
    """The bytes that new processes may take, within the limit of a container or a Slurm job."""
    if not _MEMORY_LISTING.is_file():
        return _ASSUMED_FREE_BYTES
    kilobytes = re.findall(r"^MemAvailable:\s*(\d+)", _MEMORY_LISTING.read_text(), re.M)
    free = int(kilobytes[0]) * 1024 if kilobytes else _ASSUMED_FREE_BYTES
    # This process has already taken its part of a group's limit.
    return min([free, *(limit - _PROCESS_BYTES for limit in group_limits())])
