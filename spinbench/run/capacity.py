"""How many processes this machine has the cores and the memory for."""

import re
from collections.abc import Sequence
from pathlib import Path

import joblib
import numpy as np
import torch

from spinbench.data.catalog import Catalog
from spinbench.run.plan import Stage
from spinbench.training.memory import group_limits

# Further processes on one GPU would mostly wait for their turn on it.
_MOST_PROCESSES_ON_A_GPU = 4
# Python with torch and a small model. CUDA's libraries add as much again, on the host and the card.
_PROCESS_BYTES = 2**30
# Reading a split, and converting it, holds more than the one copy that stays.
_COPIES_OF_THE_DATA = 3
# Where Linux does not say how much memory is free.
_ASSUMED_FREE_BYTES = 4 * 2**30
_MEMORY_LISTING = Path("/proc/meminfo")


def usable_cores() -> int:
    """torch's thread count follows OMP_NUM_THREADS, and joblib's CPU affinity and CPU quotas."""
    return min(torch.get_num_threads(), int(joblib.cpu_count()))


def processes_per_device(devices: Sequence[torch.device], cores: int, data_bytes: int) -> int:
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


def data_in_memory(stages: Sequence[Stage], catalog: Catalog) -> int:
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
