"""Memory: how much there is, keeping it between steps, and what to say when it runs out."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spinbench.errors import BatchTooLargeError

# CUDA and MPS, then the CPU. Only CUDA's has a type of its own.
_SIGNS = ("out of memory", "can't allocate memory", "not enough memory")
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Where glibc's own adaptive thresholds end up in a process that frees large blocks.
_MAPPED_FROM, _USUALLY_KEPT = 2**25, 2**26
_KEPT_IN_A_RUN = 2**30


def total_memory() -> float:
    """The bytes that this machine has, within the limit of a container or a Slurm job."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *group_limits()])


def group_limits() -> list[int]:
    """The memory limits of this process's control groups and their parents, in both versions."""
    files = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else []:
        _, controller, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        group = Path(path.lstrip("/"))
        files += [_GROUPS / controller / folder / name for folder in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if file.is_file()]
    return [int(limit) for limit in limits if limit.isdigit()]


@contextmanager
def explaining_out_of_memory(table: str, batch_size: int) -> Iterator[None]:
    """Raise BatchTooLargeError, naming the batch size of `table`, where memory runs out."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        advice = f"Lower {table}.batch_size, now {batch_size}"
        if batch_size == 1:
            advice = f"{table}.batch_size is already 1: use smaller images or a smaller model"
        raise BatchTooLargeError(
            f'out of memory. {advice}, or set precision = "bfloat16".'
        ) from error


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Has glibc keep freed memory for reuse, which makes training faster.

    It would otherwise hand each step's activations back to the kernel, and then fault every page
    in again for the next step.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_IN_A_RUN)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, _USUALLY_KEPT)
        libc.malloc_trim(0)
